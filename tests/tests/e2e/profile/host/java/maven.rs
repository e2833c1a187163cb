//! A large, real program: Maven builds a project, while tracer and the JDK's flight recorder both sample it.

use super::*;

/// How many samples each method was the innermost frame of.
type OwnSamples = BTreeMap<String, u64>;

fn flight_recorders(scene: &Scene, home: &str) -> OwnSamples {
    let text = scene.run(&format!(
        "{home}/bin/jfr print --json --events ExecutionSample --stack-depth 1 build.jfr"
    ));
    let (recording, mut own): (Value, _) =
        (serde_json::from_str(&text).unwrap(), OwnSamples::new());
    for event in recording["recording"].rows("events") {
        let method = &event["values"]["stackTrace"]["frames"][0]["method"];
        let [class, name] =
            [&method["type"]["name"], &method["name"]].map(|it| it.as_str().unwrap_or_default());
        *own.entry(format!("{}.{name}", class.replace('/', ".")))
            .or_default() += 1;
    }
    own
}

/// The flight recorder has only the samples that are in Java code itself, and not those in native code or in a stub.
fn tracers(profile: &Value) -> OwnSamples {
    let mut own = OwnSamples::new();
    for stack in under(profile, "run", ".java") {
        let innermost = frames(stack).pop().unwrap();
        if let Some((method, _)) = innermost
            .split_once(" (")
            .filter(|it| it.1.contains(".java"))
        {
            *own.entry(method.into()).or_default() += stack.n("samples");
        }
    }
    own
}

fn ten_hottest(own: &OwnSamples) -> Vec<&String> {
    let mut methods = Vec::from_iter(own.keys());
    methods.sort_by_key(|method| std::cmp::Reverse(own[*method]));
    methods.truncate(10);
    methods
}

fn assert_maven(home: &str) {
    let _alone = exclusive();
    let script = format!(
        "{home}/bin/jar xf {home}/lib/src.zip java.xml; rm java.xml/module-info.java
         mkdir repository; cp -rs /usr/share/maven-repo/* repository
         {home}/bin/jfr configure --input none +jdk.ExecutionSample#enabled=true +jdk.ExecutionSample#period=2ms --output samples.jfc"
    );
    let scene = Scene(tracer_tests::scene::Scene::of(
        "profile/host/java/programs",
        &script,
    ));
    let job = format!(
        "export JAVA_HOME={home} MAVEN_OPTS=-XX:StartFlightRecording=filename=build.jfr,settings=samples.jfc
         mvn --offline --quiet -Dmaven.repo.local=repository compiler:compile >&2"
    );
    std::fs::write(scene.path("job"), job).unwrap();
    let profile = scene.profile("-U -F 499 --state run", "sh -e job");
    assert!(
        scene
            .path("target/classes/javax/xml/XMLConstants.class")
            .exists()
    );

    let samples = |words| total(&under(&profile, "run", words), "samples");
    let (all, whole) = (
        samples(""),
        samples("start_thread") + samples("__libc_start_main"),
    );
    println!("{whole} of {all} samples reach their thread's root");
    assert!(whole * 100 >= all * 99);

    let both = [tracers(&profile), flight_recorders(&scene, home)];
    let hottest = both.each_ref().map(ten_hottest);
    let shared = hottest[0].iter().filter(|it| hottest[1].contains(it));
    println!("{} of the ten hottest methods are the same", shared.count());
    // The hottest has a few percent, and many are within the error of sampling of one another. So their shares are compared.
    let compare = |method: &&String| {
        let [ours, theirs] = (both.each_ref()).map(|own| {
            100.0 * *own.get(*method).unwrap_or(&0) as f64 / own.values().sum::<u64>() as f64
        });
        println!("{ours:.2}% against {theirs:.2}%: {method}");
        (ours - theirs).abs()
    };
    let worst = hottest.iter().flatten().map(compare).fold(0.0, f64::max);
    assert_timing(
        worst <= 3.0,
        format_args!("a share is off by {worst:.1} points"),
    );
}

tracer_tests::every_version! {
    its_stacks_are_whole_and_its_hottest_methods_are_the_flight_recorders: assert_maven("openjdk@21/lib/jvm"),
}

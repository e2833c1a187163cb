import java.io.ByteArrayOutputStream;
import java.io.OutputStream;
import java.net.URI;
import java.util.List;
import java.util.function.DoubleSupplier;
import java.util.stream.IntStream;
import javax.tools.*;

/** Keeps two CPUs busy for each line of its input, and prints what it measured. */
class Busy {
    /** Compiles a source in memory, which runs thousands of methods in deep stacks. Returns the seconds that it took. */
    static double compile(int times) {
        var source = new SimpleJavaFileObject(URI.create("memory:///Sample.java"), JavaFileObject.Kind.SOURCE) {
            public CharSequence getCharContent(boolean ignoresErrors) {
                var text = new StringBuilder("import java.util.*; class Sample {");
                for (int i = 0; i < 50; i++)
                    text.append("int f" + i + "(List<String> words) { return words.stream().map(it -> it + 1).mapToInt(String::length).sum(); }");
                return text + "}";
            }
        };
        var compiler = ToolProvider.getSystemJavaCompiler();
        var files = new ForwardingJavaFileManager<>(compiler.getStandardFileManager(null, null, null)) {
            public JavaFileObject getJavaFileForOutput(Location place, String name, JavaFileObject.Kind kind, FileObject sibling) {
                return new SimpleJavaFileObject(URI.create("memory:///" + name), kind) {
                    public OutputStream openOutputStream() {
                        return new ByteArrayOutputStream();
                    }
                };
            }
        };
        long start = System.nanoTime();
        for (int i = 0; i < times; i++) compiler.getTask(null, files, null, List.of("-proc:none"), null, List.of(source)).call();
        return (System.nanoTime() - start) / 1e9;
    }

    /** Reads the clock under a deep stack. Returns the share of the time in which it was kept from doing so. */
    static double gaps(int depth, long ms) {
        if (depth > 0) return gaps(depth - 1, ms);
        long start = System.nanoTime(), last = start, lost = 0;
        while (last - start < ms * 1_000_000) {
            long now = System.nanoTime();
            if (now - last > 1000) lost += now - last;
            last = now;
        }
        return (double) lost / (last - start);
    }

    public static void main(String[] arguments) throws Exception {
        int amount = Integer.parseInt(arguments[1]);
        DoubleSupplier job = arguments[0].equals("gaps") ? () -> gaps(100, amount) : () -> compile(amount);
        System.out.println("\"ready\"");
        while (System.in.read() >= 0)
            System.out.println(IntStream.range(0, 2).parallel().mapToDouble(thread -> job.getAsDouble()).average().getAsDouble());
    }
}

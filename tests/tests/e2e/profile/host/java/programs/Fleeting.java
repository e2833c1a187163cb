import java.nio.file.Files;
import java.nio.file.Paths;

/** Loads sixteen classes of one shape, one after another. It runs each for 40 ms, and has it unloaded. */
class Fleeting extends ClassLoader {
    public static class Work00 implements Runnable {
        static volatile long sink;

        public void run() {
            long end = System.nanoTime() + 40_000_000;
            while (System.nanoTime() < end)
                for (int i = 0; i < 2000; i++) sink += i;
        }
    }

    static void runOnce(int number) throws Exception {
        String template = new String(Files.readAllBytes(Paths.get("Fleeting$Work00.class")), "ISO-8859-1");
        byte[] bytes = template.replace("Work00", "Work" + number).getBytes("ISO-8859-1");
        ((Runnable) new Fleeting().defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance()).run();
    }

    public static void main(String[] arguments) throws Exception {
        // tracer reads the JVM's unwinding tables meanwhile.
        Thread.sleep(500);
        for (int number = 10; number < 26; number++) {
            runOnce(number);
            Thread.sleep(30);
            System.gc();
        }
    }
}

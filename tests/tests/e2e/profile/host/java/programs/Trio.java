/** As trio.c, on a thread of its own. With a second argument, its methods are compiled before that thread starts. */
class Trio {
    static volatile long sink;

    static void churn(long ns) {
        long end = System.nanoTime() + ns, sum = 0;
        do {
            for (int i = 0; i < 2000; i++) sum = sum * 31 + i;
        } while (System.nanoTime() < end);
        sink = sum;
    }

    static void heavy(long unitNs) {
        churn(3 * unitNs);
    }

    static void light(long unitNs) {
        churn(unitNs);
    }

    static void nap(long unitNs) {
        try {
            Thread.sleep(2 * unitNs / 1_000_000);
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    static void round(long unitNs) {
        heavy(unitNs);
        light(unitNs);
        nap(unitNs);
    }

    public static void main(String[] arguments) {
        for (int i = 0; arguments.length > 1 && i < 30_000; i++) round(0);
        new Thread(() -> {
            for (int i = 0; i < Integer.parseInt(arguments[0]); i++) round(100_000_000);
        }, "trio").start();
    }
}

/** A virtual thread that works before and after it has been unmounted. */
class Virtual {
    static volatile long sink;

    static void churn() {
        long end = System.nanoTime() + 300_000_000;
        while (System.nanoTime() < end)
            for (int i = 0; i < 2000; i++) sink += i;
    }

    static void before() {
        churn();
    }

    static void after() {
        churn();
    }

    static void handle() {
        before();
        try {
            Thread.sleep(10);
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
        after();
    }

    public static void main(String[] arguments) throws Exception {
        Thread.startVirtualThread(Virtual::handle).join();
    }
}

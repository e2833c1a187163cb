import java.util.ArrayList;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** A pool of threads that its main thread feeds. For each line of input it serves requests, and prints their times. */
public class Pool {
    static long handle(int request) throws InterruptedException {
        long start = System.nanoTime();
        Thread.sleep(request == 50 ? 80 : 5 + request % 4);
        return System.nanoTime() - start;
    }

    static void transfer(Object source, Object target, CyclicBarrier bothHold) {
        synchronized (source) {
            try {
                bothHold.await();
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
            synchronized (target) {
                target.notify();
            }
        }
    }

    public static void main(String[] args) throws Exception {
        var pool = Executors.newFixedThreadPool(8);
        for (int i = 0; i < 8; i++) pool.submit(() -> handle(0)).get();
        if (args.length > 0) {
            Object first = new Object(), second = new Object();
            var bothHold = new CyclicBarrier(2);
            new Thread(() -> transfer(first, second, bothHold), "transfer-1").start();
            new Thread(() -> transfer(second, first, bothHold), "transfer-2").start();
        }
        System.out.println("\"ready\"");
        while (System.in.read() >= 0) {
            var results = new ArrayList<Future<Long>>();
            for (int i = 0; i < 100; i++) {
                int request = i;
                results.add(pool.submit(() -> handle(request)));
                Thread.sleep(20);
            }
            var times = new ArrayList<Long>();
            for (var result : results) times.add(result.get());
            System.out.println(times);
        }
    }
}

import java.util.concurrent.*;
import java.util.concurrent.locks.*;

/** Three deadlocks, two threads behind one that sleeps, and an idle pool. The collector runs again and again. */
public class Locks {
    interface Body { void run() throws Exception; }

    static final CountDownLatch taken = new CountDownLatch(7);

    static void start(String name, Body body) {
        new Thread(() -> {
            try {
                body.run();
            } catch (Exception e) {
                throw new RuntimeException(e);
            }
        }, name).start();
    }

    /** A `Lock` is taken as one, and any other object as a monitor. */
    static void with(Object lock, Body body) throws Exception {
        if (lock instanceof Lock) {
            ((Lock) lock).lock();
            body.run();
        } else {
            synchronized (lock) {
                body.run();
            }
        }
    }

    static void takesBoth(String name, Object first, Object second) {
        start(name, () -> with(first, () -> {
            taken.countDown();
            taken.await();
            with(second, () -> {});
        }));
    }

    static void deadlock(String name, Object one, Object other) {
        takesBoth(name + " 1", one, other);
        takesBoth(name + " 2", other, one);
    }

    public static void main(String[] args) throws Exception {
        deadlock("monitors", new Object(), new Object());
        deadlock("locks", new ReentrantLock(), new ReentrantReadWriteLock().writeLock());
        deadlock("mixed", new Object(), new ReentrantLock(true));
        Object monitor = new Object(), lock = new ReentrantLock();
        start("sleeper", () -> with(monitor, () -> with(lock, () -> {
            taken.countDown();
            Thread.sleep(Long.MAX_VALUE);
        })));
        taken.await();
        start("behind monitor", () -> with(monitor, () -> {}));
        start("behind lock", () -> with(lock, () -> {}));
        Executors.newFixedThreadPool(2).submit(() -> {}).get();
        Thread.sleep(200);
        System.out.println("\"ready\"");
        while (true) {
            System.gc();
            Thread.sleep(20);
        }
    }
}

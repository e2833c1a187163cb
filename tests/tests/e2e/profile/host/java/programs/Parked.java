import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.ReentrantLock;

/** Parks a thread in each kind of wait and under each kind of frame. It ends when its input does. */
class Parked {
    static final Object monitor = new Object();
    static final ReentrantLock lock = new ReentrantLock();

    interface Step {
        int next(int number);
    }

    static class Add implements Step {
        public int next(int number) {
            return number + 1;
        }
    }

    /** While it is not loaded, the compiler takes every step for an `Add`. */
    static class Subtract implements Step {
        public int next(int number) {
            return number - 1;
        }
    }

    static int acquire(Semaphore permits) {
        permits.acquireUninterruptibly();
        return 1;
    }

    static int inlined(Semaphore permits) {
        return acquire(permits) + 1;
    }

    static int compiled(Semaphore permits) {
        return inlined(permits) + 1;
    }

    static int deoptimised(Step step, CountDownLatch latch) throws Exception {
        latch.await();
        return step.next(1);
    }

    static int recurse(int depth) throws Exception {
        if (depth == 0) Thread.sleep(Long.MAX_VALUE);
        return recurse(depth - 1) + 1;
    }

    static int enter() {
        synchronized (monitor) {
            return 1;
        }
    }

    /** The JVM's own C++ calls this, between two runs of Java frames. */
    static class Initialiser {
        static {
            lock.lock();
        }
    }

    static void park(String name, Callable<Object> wait) throws Exception {
        Thread thread = new Thread(() -> {
            try {
                wait.call();
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        }, name);
        thread.start();
        while (thread.getState() == Thread.State.RUNNABLE && !name.equals("accept")) Thread.sleep(1);
    }

    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < 30_000; i++) {
            Semaphore permits = new Semaphore(1);
            compiled(permits);
            deoptimised(new Add(), new CountDownLatch(0));
            enter();
        }
        lock.lock();
        ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        park("accept", server::accept);
        park("compiled", () -> compiled(new Semaphore(0)));
        park("deoptimised", () -> deoptimised(new Add(), new CountDownLatch(1)));
        Class.forName("Parked$Subtract").getDeclaredConstructor().newInstance();
        park("reflection", () -> Parked.class.getDeclaredMethod("recurse", int.class).invoke(null, 300));
        park("initialiser", Initialiser::new);
        park("wait", () -> {
            Object own = new Object();
            synchronized (own) {
                own.wait();
            }
            return own;
        });
        Executors.newFixedThreadPool(1).submit(System::gc).get();
        synchronized (monitor) {
            park("monitor", Parked::enter);
            System.out.println("ready");
            System.in.read();
            Runtime.getRuntime().halt(0);
        }
    }
}

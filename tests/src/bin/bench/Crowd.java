import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.*;
import java.util.concurrent.locks.*;

/** Has a pool of as many idle threads as its second argument says. Each request on the port of its first waits for a lock that is never released. */
public class Crowd {
    static final Lock lock = new ReentrantLock();

    static void holds() {
        lock.lock();
        while (true) LockSupport.park();
    }

    public static void main(String[] args) throws Exception {
        ThreadPoolExecutor pool = (ThreadPoolExecutor) Executors.newFixedThreadPool(Integer.parseInt(args[1]));
        pool.prestartAllCoreThreads();
        new Thread(Crowd::holds).start();
        ServerSocket listener = new ServerSocket(Integer.parseInt(args[0]), 8, InetAddress.getLoopbackAddress());
        System.out.println("\"ready\"");
        while (true) {
            Socket connection = listener.accept();
            pool.submit(() -> {
                connection.getInputStream().read(new byte[64]);
                lock.lock();
                return null;
            });
        }
    }
}

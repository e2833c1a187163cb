import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.net.URL;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;

/** A Java server. Its argument chooses what each request does. */
public class Shop {
    static final int SESSIONS = 1_750_000;
    static final Map<Integer, String> sessions = new ConcurrentHashMap<>();
    static final ReentrantLock accounts = new ReentrantLock(), ledger = new ReentrantLock();
    static volatile long sink;

    static void callBackend(int ms) throws Exception {
        try (var in = new URL("http://127.0.0.1:8001/" + ms).openStream()) {
            in.readAllBytes();
        }
    }

    static synchronized void refreshPrices() throws Exception {
        callBackend(250);
    }

    static synchronized int price() {
        return 7;
    }

    static void transfer() {
        accounts.lock();
        ledger.lock();
        ledger.unlock();
        accounts.unlock();
    }

    static void audit() throws Exception {
        ledger.lock();
        Thread.sleep(100);
        accounts.lock();
        accounts.unlock();
        ledger.unlock();
    }

    static void touchSessions() {
        for (int i = 0; i < 300; i++) {
            int id = ThreadLocalRandom.current().nextInt(SESSIONS);
            sessions.put(id, "session-" + id);
        }
    }

    static long findDuplicates(int[] ids) {
        long count = 0;
        for (int i = 0; i < ids.length; i++)
            for (int j = 0; j < i; j++)
                if (ids[i] == ids[j]) count++;
        return count;
    }

    static void handle(String mode, long n) throws Exception {
        switch (mode) {
            case "healthy" -> callBackend(1);
            case "gc" -> touchSessions();
            case "hot" -> sink = findDuplicates(new Random(n).ints(6000).toArray());
            case "synchronized" -> {
                if (n % 150 == 0) refreshPrices();
                price();
            }
            case "deadlock" -> {
                if (n == 200) audit();
                transfer();
            }
        }
    }

    public static void main(String[] args) throws Exception {
        String mode = args[0];
        System.setProperty("sun.net.httpserver.nodelay", "true");
        if (mode.equals("gc"))
            for (int i = 0; i < SESSIONS; i++) sessions.put(i, "session-" + i);
        if (mode.equals("healthy"))
            Executors.newScheduledThreadPool(1).scheduleAtFixedRate(System.err::flush, 1, 1, TimeUnit.SECONDS);
        AtomicLong requests = new AtomicLong();
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 8000), 128);
        server.setExecutor(Executors.newFixedThreadPool(16));
        server.createContext("/", exchange -> {
            long n = requests.incrementAndGet();
            try {
                handle(mode, n);
            } catch (Exception e) {
                e.printStackTrace();
            }
            byte[] body = ("{\"id\":" + n + "}").getBytes();
            exchange.sendResponseHeaders(200, body.length);
            try (var out = exchange.getResponseBody()) {
                out.write(body);
            }
        });
        server.start();
    }
}

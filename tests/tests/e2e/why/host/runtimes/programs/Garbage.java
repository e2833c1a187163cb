import java.io.BufferedReader;
import java.io.InputStreamReader;

/** For each line of its input, replaces much of a large live set, and then asks for a whole collection. */
public class Garbage {
    public static void main(String[] args) throws Exception {
        long[][] live = new long[3_000_000][];
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("\"ready\"");
        while (input.readLine() != null) {
            for (int i = 0; i < 3 * live.length; i++) live[i % live.length] = new long[3];
            System.gc();
            System.out.println("null");
        }
    }
}

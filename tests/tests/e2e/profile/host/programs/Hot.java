class Hot {
    static int hotFunction(long end) {
        int sum = 0;
        while (System.currentTimeMillis() < end)
            for (int i = 0; i < 1000000; i++) sum = sum * 31 + i;
        return sum;
    }

    public static void main(String[] arguments) {
        for (int round = 0; round < 15; round++) hotFunction(System.currentTimeMillis() + 100);
    }
}

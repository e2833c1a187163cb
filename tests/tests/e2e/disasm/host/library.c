long collatz_steps(long number) {
    long steps = 0;
    for (; number != 1; steps++)
        number = number & 1 ? 3 * number + 1 : number >> 1;
    return steps;
}

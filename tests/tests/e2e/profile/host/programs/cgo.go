// Spends its time where a thread has left its goroutine's stack. At the end it prints Go's own stack of each place, outermost first.
package main

/*
void spin(void);
void doze(void);
void relay(void);
*/
import "C"

import (
	"fmt"
	"os"
	"runtime"
	"time"
)

var stacks = map[string]string{}

//go:noinline
func note(place string) {
	addresses := make([]uintptr, 32)
	frames := runtime.CallersFrames(addresses[:runtime.Callers(2, addresses)])
	stacks[place] = ""
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		stacks[place] = frame.Function + ";" + stacks[place]
	}
}

//go:noinline
func spins() { note("spin"); C.spin() }

//go:noinline
func dozes() { note("doze"); C.doze() }

//go:noinline
func relays() { C.relay() }

//export calledBack
func calledBack() { note("callback"); C.spin() }

//go:noinline
func deep(depth int) byte {
	var room [100]byte
	if depth > 0 {
		room[depth] = deep(depth - 1)
	}
	return room[depth/2]
}

//go:noinline
func grows(done chan byte) {
	if stacks["grow"] == "" {
		note("grow")
	}
	done <- deep(99)
}

func main() {
	dozes()
	spins()
	relays()
	done := make(chan byte)
	for end := time.Now().Add(400 * time.Millisecond); time.Now().Before(end); <-done {
		go grows(done)
	}
	for place, stack := range stacks {
		fmt.Fprintln(os.Stderr, "stack", place, stack)
	}
}

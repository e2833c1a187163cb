// As trio.c. It first prints its own traceback from within `nap`, innermost first.
package main

import (
	"fmt"
	"os"
	"path"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

var sink int

func step(i int) { sink = sink*31 + i }

//go:noinline
func churn(length time.Duration) {
	for end := time.Now().Add(length); time.Now().Before(end); {
		for i := 0; i < 100000; i++ {
			step(i)
		}
	}
}

//go:noinline
func heavy() { churn(300 * time.Millisecond) }

//go:noinline
func light() { churn(100 * time.Millisecond) }

//go:noinline
func nap(printsTraceback bool) {
	if printsTraceback {
		addresses := make([]uintptr, 32)
		frames := runtime.CallersFrames(addresses[:runtime.Callers(1, addresses)])
		for more := true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			fmt.Fprintln(os.Stderr, "traceback", frame.Function, fmt.Sprint(path.Base(frame.File), ":", frame.Line))
		}
	}
	// `time.Sleep` would park the goroutine, and leave its thread asleep in the scheduler.
	left := syscall.NsecToTimespec(200_000_000)
	for syscall.Nanosleep(&left, &left) != nil {
	}
}

func rest(round int) { nap(round == 0) }

func init() { runtime.LockOSThread() }

func main() {
	rounds, _ := strconv.Atoi(os.Args[1])
	for round := 0; round < rounds; round++ {
		heavy()
		light()
		rest(round)
	}
}

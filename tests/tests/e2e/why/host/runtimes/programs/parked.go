// Parks a goroutine in each kind of wait, and gives the runtime's own dump of them. Others then grow and shrink their stacks for good.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math/rand"
	"net"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"time"
)

var mutex sync.Mutex
var group sync.WaitGroup
var never, norThis = make(chan int), make(chan int)

func inlined() { <-never }

func parksOnMutex()   { mutex.Lock() }
func parksOnGroup()   { group.Wait() }
func parksOnChannel() { inlined() }
func parksOnTimer()   { time.Sleep(time.Hour) }

func parksInSelect() {
	select {
	case <-never:
	case norThis <- 1:
	}
}

func parksOnSocket() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	listener.Accept()
}

func left(depth int) int {
	var room [24]int
	if room[depth%24] = depth; depth == 0 {
		time.Sleep(time.Duration(rand.Intn(2000)) * time.Microsecond)
		return 0
	}
	return left(depth-1) + room[depth%7]
}

func right(depth int) int {
	var room [10]int
	if room[depth%10] = depth; depth == 0 {
		time.Sleep(time.Duration(rand.Intn(2000)) * time.Microsecond)
		return 0
	}
	return right(depth-1) + room[depth%7]
}

// Each hands its place, and often its stack, to one of the other kind.
func churnsLeft() {
	left(rand.Intn(60))
	left(rand.Intn(4))
	go churnsRight()
}

func churnsRight() {
	right(rand.Intn(60))
	right(rand.Intn(4))
	go churnsLeft()
}

// Each stack is outermost first, and each frame a function and a line.
func dump() (stacks [][]string) {
	text := make([]byte, 1<<20)
	for _, goroutine := range strings.Split(string(text[:runtime.Stack(text, true)]), "\n\n") {
		lines, stack := strings.Split(goroutine, "\n")[1:], []string{}
		for ; len(lines) > 1 && !strings.HasPrefix(lines[0], "created by"); lines = lines[2:] {
			function := lines[0][:strings.LastIndex(lines[0], "(")]
			stack = append([]string{function + " " + path.Base(strings.Fields(lines[1])[0])}, stack...)
		}
		if strings.HasPrefix(stack[0], "main.parks") {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

func main() {
	mutex.Lock()
	group.Add(1)
	go parksOnMutex()
	go parksOnGroup()
	go parksOnChannel()
	go parksOnTimer()
	go parksInSelect()
	go parksOnSocket()
	fmt.Println(`"ready"`)
	bufio.NewReader(os.Stdin).ReadString('\n')
	time.Sleep(100 * time.Millisecond)
	json.NewEncoder(os.Stdout).Encode(dump())
	for i := 0; i < 40; i++ {
		go churnsLeft()
	}
	for {
		runtime.GC()
		time.Sleep(2 * time.Millisecond)
	}
}

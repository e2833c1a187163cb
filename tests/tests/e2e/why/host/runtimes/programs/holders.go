// A server whose requests wait behind goroutines that serve none. Each line on a connection names what to do.
package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"sync"
	"time"
)

const held = 700 * time.Millisecond

type cache struct {
	entries map[string]int
	mu      sync.Mutex
}

func (c *cache) get() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries["key"]
}

func (c *cache) refresh() {
	c.mu.Lock()
	if c.entries == nil {
		c.mu.Unlock()
		return
	}
	time.Sleep(held)
	c.mu.Unlock()
}

// It has the mutex before and after its wait, and not during it.
func (c *cache) fetch() {
	c.mu.Lock()
	c.entries["asked"]++
	c.mu.Unlock()
	time.Sleep(2 * held)
	c.mu.Lock()
	c.entries["fetched"]++
	c.mu.Unlock()
}

// It lets go before it waits, on a branch that comes before the last `Unlock`.
func (c *cache) flush() {
	for {
		c.mu.Lock()
		if c.entries != nil {
			c.mu.Unlock()
			time.Sleep(2 * held)
			continue
		}
		c.mu.Unlock()
	}
}

type tiers struct{ hot, cold sync.Mutex }

func (t *tiers) read() {
	t.hot.Lock()
	defer t.hot.Unlock()
}

//go:noinline
func (t *tiers) compactCold() {
	t.cold.Lock()
	time.Sleep(2 * held)
	t.cold.Unlock()
}

//go:noinline
func (t *tiers) refreshHot() {
	t.hot.Lock()
	time.Sleep(held)
	t.hot.Unlock()
}

type counter struct {
	sync.Mutex
	count int
}

func (c *counter) add() {
	c.Lock()
	c.count++
	c.Unlock()
}

func (c *counter) recount() {
	c.Lock()
	defer c.Unlock()
	for start := time.Now(); time.Since(start) < held; {
		c.count++
	}
}

var store = new(tiers)
var unwanted sync.Mutex
var table sync.RWMutex
var places = make(chan struct{}, 2)

func holdUnwanted() {
	unwanted.Lock()
	defer unwanted.Unlock()
	time.Sleep(2 * held)
}

func readTable() {
	table.RLock()
	defer table.RUnlock()
	time.Sleep(held)
}

func writeTable() {
	table.Lock()
	defer table.Unlock()
}

func runQuery(length time.Duration) { time.Sleep(length) }

func query(length, afterwards time.Duration) {
	select {
	case places <- struct{}{}:
	case <-time.After(time.Hour):
	}
	runQuery(length)
	<-places
	time.Sleep(afterwards)
}

func awaitReply() {
	reply := make(chan int, 4)
	time.AfterFunc(held, func() { reply <- 1 })
	<-reply
}

func serve(connection net.Conn, entries *cache, visits *counter) {
	for lines := bufio.NewScanner(connection); lines.Scan(); fmt.Fprintln(connection) {
		switch lines.Text() {
		case "hold":
			go entries.fetch()
			go entries.flush()
			for i := 0; i < 3; i++ {
				go query(0, 2*held)
			}
			time.Sleep(10 * time.Millisecond)
			go store.compactCold()
			go store.refreshHot()
			go entries.refresh()
			go visits.recount()
			go holdUnwanted()
			go readTable()
			go query(held, 0)
			go query(held, 0)
			time.Sleep(50 * time.Millisecond)
		case "cache":
			entries.get()
		case "table":
			writeTable()
		case "busy":
			visits.add()
		case "pool":
			query(0, 0)
		case "tier":
			store.read()
		case "reply":
			awaitReply()
		}
	}
}

func main() {
	listener, _ := net.Listen("tcp", "127.0.0.1:"+os.Args[1])
	entries, visits := &cache{entries: map[string]int{}}, &counter{}
	fmt.Println(`"ready"`)
	for {
		connection, _ := listener.Accept()
		go serve(connection, entries, visits)
	}
}

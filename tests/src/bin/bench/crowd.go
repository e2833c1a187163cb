// Parks as many goroutines as its second argument says. Each request on the port of its first waits for a mutex that is never released.
package main

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
)

var mutex sync.Mutex

func holds(never chan int) {
	mutex.Lock()
	defer mutex.Unlock()
	<-never
}

func serve(connection net.Conn) {
	connection.Read(make([]byte, 64))
	mutex.Lock()
}

func main() {
	count, _ := strconv.Atoi(os.Args[2])
	never := make(chan int)
	for i := 0; i < count; i++ {
		go func() { <-never }()
	}
	go holds(never)
	listener, _ := net.Listen("tcp", "127.0.0.1:"+os.Args[1])
	fmt.Println(`"ready"`)
	for {
		connection, _ := listener.Accept()
		go serve(connection)
	}
}

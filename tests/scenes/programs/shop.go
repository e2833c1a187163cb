// A Go server. Its argument chooses what each request does.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 32}}
var accounts, ledger, prices sync.Mutex

func callBackend(ms int) {
	reply, err := client.Get(fmt.Sprintf("http://127.0.0.1:8001/%d", ms))
	if err == nil {
		io.Copy(io.Discard, reply.Body)
		reply.Body.Close()
	}
}

func checkFraud() { callBackend(300) }

func flushMetrics() {
	for range time.Tick(time.Second) {
		callBackend(0)
	}
}

func refreshPrices() {
	prices.Lock()
	defer prices.Unlock()
	time.Sleep(250 * time.Millisecond) // stands for a slow remote call
}

func transfer() {
	accounts.Lock()
	defer accounts.Unlock()
	ledger.Lock()
	defer ledger.Unlock()
}

func audit() {
	ledger.Lock()
	defer ledger.Unlock()
	time.Sleep(100 * time.Millisecond)
	accounts.Lock()
	defer accounts.Unlock()
}

func handle(n int64) {
	switch os.Args[1] {
	case "healthy":
		callBackend(1)
	case "downstream":
		if n%50 == 0 {
			checkFraud()
		}
	case "mutex":
		if n%150 == 0 {
			refreshPrices()
		}
		prices.Lock()
		prices.Unlock()
	case "deadlock":
		if n == 200 {
			audit()
		}
		transfer()
	}
}

func main() {
	if os.Args[1] == "healthy" {
		go flushMetrics()
	}
	var requests atomic.Int64
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		n := requests.Add(1)
		handle(n)
		json.NewEncoder(w).Encode(map[string]any{"id": n, "name": "widget"})
	})
	panic(http.ListenAndServe("127.0.0.1:8000", nil))
}

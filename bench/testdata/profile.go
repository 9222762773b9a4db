// With --profile, this file is laid over cmd/bloomd. It lets the benchmark
// start and stop a CPU profile, which the released server has no way to do.

package main

import (
	"bytes"
	"io"
	"log"
	"net"
	"os"
	"runtime/pprof"
)

// A profile runs from a connection's start until the client ends its side, and is then sent to it.
func init() {
	addr := os.Getenv("BENCH_PROFILE_ADDR")
	if addr == "" {
		return
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				log.Fatal(err)
			}
			var profile bytes.Buffer
			if err := pprof.StartCPUProfile(&profile); err != nil {
				log.Fatal(err)
			}
			io.Copy(io.Discard, conn)
			pprof.StopCPUProfile()
			profile.WriteTo(conn)
			conn.Close()
		}
	}()
}

// Package guard holds the benchmarks that compare the guard with otter and
// rueidisaside. They start a redis-server and a bloomd.
//
//	go test ./bench/guard -bench . -count 3
package guard

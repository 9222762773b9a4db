package scalable_test

import (
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/bloomd-io/bloomd/scalable"
)

func Example() {
	ids, err := scalable.New(scalable.Options{ErrorRate: 0.001, Capacity: 1000})
	if err != nil {
		log.Fatal(err)
	}
	for id := range 5000 {
		if _, err := ids.AddString(strconv.Itoa(id)); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(ids.ContainsString("4999"), ids.Layers(), ids.EstimatedErrorRate() < 0.001)
	// Output: true 3 true
}

func ExampleOptions_window() {
	seen, err := scalable.New(scalable.Options{Capacity: 100_000, Window: 24 * time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	for _, event := range []string{"e1", "e2", "e1"} {
		if isNew, err := seen.AddString(event); err == nil && isNew {
			fmt.Println("handling", event)
		}
	}
	// Output:
	// handling e1
	// handling e2
}

func ExampleFilter_Merge() {
	// Each shard gets the capacity of the whole.
	options := scalable.Options{Capacity: 1_000_000}
	east, _ := scalable.New(options)
	west, _ := scalable.New(options)
	_, _ = east.AddString("tokyo")
	_, _ = west.AddString("lima")

	if err := east.Merge(west); err != nil {
		log.Fatal(err)
	}
	fmt.Println(east.ContainsString("lima"), east.Count())
	// Output: true 2
}

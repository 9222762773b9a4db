package bloom_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"

	"github.com/bloomd-io/bloomd/bloom"
)

func Example() {
	users, err := bloom.New(1_000_000, 0.001)
	if err != nil {
		log.Fatal(err)
	}
	users.AddString("ada")
	fmt.Println(users.ContainsString("ada"), users.ContainsString("bob"))
	// Output: true false
}

func ExampleFilter_ContainsStrings() {
	users, err := bloom.New(1000, 0.001)
	if err != nil {
		log.Fatal(err)
	}
	users.AddStrings([]string{"ada", "grace"}, nil)

	names := []string{"ada", "bob", "grace"}
	found := make([]bool, len(names))
	users.ContainsStrings(names, found)
	fmt.Println(found)
	// Output: [true false true]
}

func ExampleFilter_WriteTo() {
	users, err := bloom.New(1000, 0.001)
	if err != nil {
		log.Fatal(err)
	}
	users.AddString("ada")

	var file bytes.Buffer
	if _, err := users.WriteTo(&file); err != nil {
		log.Fatal(err)
	}
	var restored bloom.Filter
	if _, err := restored.ReadFrom(&file); err != nil {
		log.Fatal(err)
	}
	fmt.Println(restored.ContainsString("ada"), restored.Count())
	// Output: true 1
}

func ExampleFilter_MarshalText() {
	type state struct{ Users *bloom.Filter }
	users, err := bloom.New(1000, 0.001)
	if err != nil {
		log.Fatal(err)
	}
	users.AddString("ada")

	data, err := json.Marshal(state{users})
	if err != nil {
		log.Fatal(err)
	}
	var restored state
	if err := json.Unmarshal(data, &restored); err != nil {
		log.Fatal(err)
	}
	fmt.Println(restored.Users.ContainsString("ada"))
	// Output: true
}

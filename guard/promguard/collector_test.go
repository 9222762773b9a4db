package promguard_test

import (
	"context"
	"fmt"
	"log"
	"reflect"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/guard/promguard"
)

func ExampleNewCollector() {
	users, err := guard.New(func(context.Context, int) (string, error) { return "Ada", nil }, guard.Options[int, string]{})
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()

	fmt.Println(prometheus.Register(promguard.NewCollector("users", users.Stats)))
	// Output: <nil>
}

func TestEveryStatisticIsExportedForEachGuard(t *testing.T) {
	var stats guard.Stats
	fields, want := reflect.ValueOf(&stats).Elem(), map[float64]int{}
	for i := range fields.NumField() {
		if field := fields.Field(i); field.Kind() == reflect.Bool {
			field.SetBool(true)
			want[1] += 2
		} else {
			field.Set(reflect.ValueOf(100 + i).Convert(field.Type()))
			want[float64(100+i)] += 2
		}
	}
	registry := prometheus.NewPedanticRegistry()
	for _, name := range []string{"users", "orders"} {
		registry.MustRegister(promguard.NewCollector(name, func() guard.Stats { return stats }))
	}
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[float64]int{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			got[metric.GetCounter().GetValue()+metric.GetGauge().GetValue()]++
			if family.GetName() == "guard_loads_total" && metric.GetCounter().GetValue() != float64(stats.Loads) {
				t.Errorf("guard_loads_total is %v, want %d", metric, stats.Loads)
			}
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the metrics have the values %v, want %v", got, want)
	}
}

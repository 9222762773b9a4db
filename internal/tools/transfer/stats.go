package transfer

import (
	"cmp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// fieldsOf returns those fields of a reply of names and values that have a type.
func fieldsOf[T string | int64](reply *redis.Cmd) (map[string]T, error) {
	words, err := reply.Slice()
	fields := make(map[string]T, len(words)/2)
	for ; len(words) >= 2; words = words[2:] {
		name, _ := words[0].(string)
		fields[name], _ = words[1].(T)
	}
	return fields, err
}

// filterStats are what BF.STATS says.
type filterStats struct {
	askedRate, estimatedRate float64
	layout                   string
	window                   time.Duration
}

func parseStats(reply *redis.Cmd) (stats filterStats, err error) {
	fields, err := fieldsOf[string](reply)
	number := func(text string) float64 {
		x, fault := strconv.ParseFloat(text, 64)
		err = cmp.Or(err, fault)
		return x
	}
	stats = filterStats{
		number(fields["Error rate"]), number(fields["Estimated error rate"]), fields["Layout"],
		time.Duration(number(cmp.Or(fields["Window"], "0")) * float64(time.Second)).Round(time.Millisecond),
	}
	return stats, err
}

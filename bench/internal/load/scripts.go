package load

import (
	"fmt"

	"github.com/bloomd-io/bloomd/internal/script"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// source returns the script that sends BF.ADD or BF.EXISTS for a request's item, or for each of its items.
func (w Workload) source(verb string) string {
	if w.Batch == 0 {
		return fmt.Sprintf("return redis.call('BF.%s', KEYS[1], ARGV[1])", verb)
	}
	return fmt.Sprintf("local answers = {} for i = 1, #ARGV do answers[i] = redis.call('BF.%s', KEYS[1], ARGV[i]) end return answers", verb)
}

// head returns a request's words before its key.
func (w Workload) head(verb string) []string {
	switch {
	case w.Scripted:
		digest := script.DigestOf([]byte(w.source(verb)))
		return []string{"EVALSHA", string(digest[:]), "1"}
	case w.Batch > 0:
		return []string{"BF.M" + verb}
	default:
		return []string{"BF." + verb}
	}
}

func (w Workload) loadScripts(client *harness.Client) error {
	for _, verb := range []string{"ADD", "EXISTS"} {
		if _, err := client.Call("SCRIPT", "LOAD", w.source(verb)); err != nil {
			return err
		}
	}
	return nil
}

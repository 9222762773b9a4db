package torture

import (
	"sync"

	"github.com/tidwall/redcon"

	"github.com/bloomd-io/bloomd/commands"
)

// sentCommands notes each row of the command table that a well-formed request is written to a socket for.
type sentCommands struct{ names sync.Map }

func (s *sentCommands) add(words []string) {
	args := make([][]byte, len(words))
	for i, word := range words[:min(2, len(words))] { // of the others, only their number counts
		args[i] = []byte(word)
	}
	s.addArgs(args)
}

func (s *sentCommands) addArgs(args [][]byte) {
	if c, err := commands.Table.Resolve(args); err == nil {
		s.names.Store(c.Name, true)
	}
}

// missing returns the commands of the table that were never sent.
func (s *sentCommands) missing() (names []string) {
	for _, c := range commands.Table.All {
		if _, sent := s.names.Load(c.Name); !sent && (c.Run != nil || c.RunMany != nil) {
			names = append(names, c.Title())
		}
	}
	return names
}

// addEncoded is add for the whole commands at the start of what another client writes.
func (s *sentCommands) addEncoded(data []byte) {
	for len(data) > 0 && data[0] == '*' {
		whole, args, _, rest, err := redcon.ReadNextCommand(data, nil)
		if !whole || err != nil {
			return
		}
		s.addArgs(args)
		data = rest
	}
}

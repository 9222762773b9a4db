// Command bloomd is a Bloom filter server that speaks Redis's protocol and RedisBloom's commands.
package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// version is set in release builds, with -ldflags "-X main.version=...".
var version string

type commandLine struct {
	Version kong.VersionFlag `help:"Print the version and exit."`

	Serve serveCommand `cmd:"" default:"withargs" help:"Run the server. This is the default, so \"serve\" can be left out."`
	Copy  copyCommand  `cmd:"" help:"Copy filters between servers and files: migration, backup and restore."`
	List  listCommand  `cmd:"" help:"Show the filters in a server, a backup or an RDB file."`
	Load  loadCommand  `cmd:"" help:"Add one item per line to a filter."`

	Check  checkCommand  `cmd:"" help:"Print the lines that a filter may hold."`
	Dedupe dedupeCommand `cmd:"" help:"Add each line to a filter, and print those that were new."`

	Cluster clusterCommand `cmd:"" help:"Add, fill and remove the shards of a cluster."`
	Detach  detachCommand  `cmd:"" help:"Turn the directory of a stopped node of a group into a single node's."`
}

func newParser(line *commandLine, options ...kong.Option) *kong.Kong {
	return kong.Must(line, append(slices.Concat(options, numberOptions()),
		kong.Name("bloomd"),
		kong.Description("A Bloom filter server that speaks Redis's protocol and RedisBloom's commands."),
		kong.Vars{"version": "bloomd " + buildVersion()},
		kong.Help(printHelp),
	)...)
}

// printHelp adds the server's flags to the top page, since they are given without a command.
func printHelp(options kong.HelpOptions, context *kong.Context) error {
	if err := kong.DefaultHelpPrinter(options, context); err != nil || context.Selected() != nil {
		return err
	}
	serve, err := kong.Trace(context.Kong, []string{"serve"})
	if err != nil {
		return err
	}
	fmt.Fprintln(context.Stdout)
	return kong.DefaultHelpPrinter(options, serve)
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

// dropAccidentalVariables unsets each BLOOMD_* variable that is empty, as a deployment template may leave it.
// It also unsets BLOOMD_PORT=tcp://..., which Kubernetes sets in every pod beside a service named bloomd.
func dropAccidentalVariables() {
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "BLOOMD_") && value == "" || strings.HasPrefix(variable, "BLOOMD_PORT=tcp://") {
			_ = os.Unsetenv(name) // kong would refuse its value
		}
	}
}

func main() {
	dropAccidentalVariables()
	parser := newParser(new(commandLine), kong.Exit(func(status int) { os.Exit(checkStatus(os.Args, status)) }))
	context, err := parser.Parse(os.Args[1:])
	parser.FatalIfErrorf(hidePassword(hideURLs(err, os.Args), os.Args))
	parser.FatalIfErrorf(context.Run())
}

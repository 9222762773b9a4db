package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

func TestNoFlagTakesANumberInGosSyntax(t *testing.T) {
	checked := 0
	for _, command := range newParser(new(commandLine)).Model.Children {
		for _, flag := range command.Flags {
			kind := flag.Target.Type()
			if kind.Kind() == reflect.Pointer {
				kind = kind.Elem()
			}
			if zero := reflect.Zero(kind); !zero.CanInt() && !zero.CanUint() && !zero.CanFloat() {
				continue
			}
			checked++
			for _, text := range []string{"1_0", "0.0_1", "0x10", "0b11", "0o7", "0x1p-4", "NaN", "Inf", "-1", "1,000", "1e999", ""} {
				if flag.Parse(kong.ScanAsType(kong.FlagValueToken, text), flag.Target) == nil {
					t.Errorf("%s --%s takes %q", command.Name, flag.Name, text)
				}
			}
		}
	}
	if checked < 15 {
		t.Errorf("only %d flags are numbers", checked)
	}
}

func TestNumbersInFlagsAndVariablesAreDecimal(t *testing.T) {
	t.Setenv("BLOOMD_BF_INITIAL_SIZE", "0100")
	c := mustServeConfig(t, "--port", "07000", "--bf-error-rate", "1e-3")
	if c.Addr != "127.0.0.1:7000" || c.Defaults.Capacity != 100 || c.Defaults.ErrorRate != 0.001 {
		t.Errorf("got %+v", c)
	}
	if _, err := serveConfig("--port", "65536"); err == nil || !strings.Contains(err.Error(), "65535") {
		t.Errorf("a port that is too large: %v", err)
	}
	t.Setenv("BLOOMD_BF_ERROR_RATE", "0.0_1")
	if _, err := serveConfig(); err == nil {
		t.Error("a variable may have an underscore")
	}
}

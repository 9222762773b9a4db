package main

import (
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"

	"github.com/alecthomas/kong"
)

// fractionSyntax is narrower than what strconv reads, which includes 0.0_1, 0x1p-4 and NaN.
var fractionSyntax = regexp.MustCompile(`^([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$`)

// numberOptions make every numeric flag decimal. kong reads Go's literals, in which 0100 is 64. No flag may be negative.
func numberOptions() []kong.Option {
	options := []kong.Option{kong.KindMapper(reflect.Float64, kong.MapperFunc(decodeFraction))}
	for kind := reflect.Int; kind <= reflect.Uint64; kind++ {
		options = append(options, kong.KindMapper(kind, kong.MapperFunc(decodeInteger)))
	}
	return options
}

func decodeInteger(context *kong.DecodeContext, target reflect.Value) error {
	token, err := context.Scan.PopValue("number")
	if err != nil {
		return err
	}
	most := uint64(math.MaxUint64) >> (64 - target.Type().Bits())
	if target.CanInt() {
		most /= 2
	}
	n, err := strconv.ParseUint(token.String(), 10, 64)
	if err != nil || n > most {
		return fmt.Errorf("expected a whole number from 0 to %d in plain digits, not %q", most, token.String())
	}
	target.Set(reflect.ValueOf(n).Convert(target.Type()))
	return nil
}

func decodeFraction(context *kong.DecodeContext, target reflect.Value) error {
	token, err := context.Scan.PopValue("number")
	if err != nil {
		return err
	}
	x, err := strconv.ParseFloat(token.String(), 64)
	if err != nil || !fractionSyntax.MatchString(token.String()) {
		return fmt.Errorf("expected a number such as 0.001 or 1e-6, not %q", token.String())
	}
	target.SetFloat(x)
	return nil
}

package script

import (
	"math"
	"math/big"
	"math/bits"
	"strconv"
	"sync"
)

// appendArgument writes a number as Redis 7.2 and later hand it to a command, with all its digits.
func appendArgument(dst []byte, x float64) []byte {
	switch {
	case math.Abs(x) <= 1<<62 && x == math.Trunc(x):
		return strconv.AppendInt(dst, int64(x), 10)
	case !isFinite(x):
		return append(dst, nonFinite(x)...)
	case x < 0:
		dst, x = append(dst, '-'), -x
	}
	digits, scale := grisu2(x)
	const zeros = "0000000"
	switch point := len(digits) + scale; {
	case scale >= 0 && scale <= len(zeros):
		return append(append(dst, digits...), zeros[:scale]...)
	case scale < 0 && point > 0 && (scale > -7 || point <= 4):
		return append(append(append(dst, digits[:point]...), '.'), digits[point:]...)
	case scale < 0 && point <= 0 && (scale > -7 || point > -3):
		return append(append(append(dst, "0."...), zeros[:-point]...), digits...)
	default:
		if dst = append(dst, digits[0]); len(digits) > 1 {
			dst = append(append(dst, '.'), digits[1:]...)
		}
		if dst = append(dst, 'e'); point > 0 {
			dst = append(dst, '+')
		}
		return strconv.AppendInt(dst, int64(point-1), 10)
	}
}

// A wideFloat is mantissa × 2^exponent.
type wideFloat struct {
	mantissa uint64
	exponent int
}

func (b wideFloat) normalized() wideFloat {
	shift := bits.LeadingZeros64(b.mantissa)
	return wideFloat{b.mantissa << shift, b.exponent - shift}
}

// times returns the rounded upper half of the mantissas' product.
func (b wideFloat) times(other wideFloat) uint64 {
	high, low := bits.Mul64(b.mantissa, other.mantissa)
	return high + low>>63
}

const firstPower, powerStep, powerCount = -348, 8, 87

var powersOfTen = sync.OnceValue(func() (powers [powerCount]wideFloat) {
	for i := range powers {
		power, _, _ := big.ParseFloat("1e"+strconv.Itoa(firstPower+i*powerStep), 10, 64, big.ToNearestEven)
		exponent := power.MantExp(power)
		mantissa, _ := power.SetMantExp(power, 64).Uint64()
		powers[i] = wideFloat{mantissa, exponent - 64}
	}
	return powers
})

// grisu2 returns digits × 10^scale that read back as a positive x, by Loitsch's "Printing floating-point numbers
// quickly and accurately with integers". strconv's are the shortest, and so differ from Redis's for some numbers.
func grisu2(x float64) (digits []byte, scale int) {
	const hidden = 1 << 52
	v := wideFloat{math.Float64bits(x) % hidden, -1074}
	if biased := int(math.Float64bits(x) / hidden); biased > 0 {
		v = wideFloat{v.mantissa + hidden, biased - 1075}
	}
	upper, lower := wideFloat{2*v.mantissa + 1, v.exponent - 1}.normalized(), wideFloat{2*v.mantissa - 1, v.exponent - 1}
	if v.mantissa == hidden {
		lower = wideFloat{4*v.mantissa - 1, v.exponent - 2}
	}
	lower.mantissa <<= lower.exponent - upper.exponent

	// Scale by a power of ten that leaves from 32 to 60 bits after the point.
	powers := powersOfTen()
	i := (int(-float64(upper.exponent+powerCount)*(math.Ln2/math.Ln10)) - firstPower) / powerStep
	fractionBits := func() int { return -(upper.exponent + powers[i].exponent + 64) }
	for fractionBits() > 60 {
		i++
	}
	for fractionBits() < 32 {
		i--
	}
	high := upper.times(powers[i]) - 1
	width, distance := high-lower.times(powers[i])-1, high-v.normalized().times(powers[i])

	// Take digits off the upper bound until the rest lies within the interval.
	unit, rest := uint64(1)<<fractionBits(), high
	scale = -(firstPower + i*powerStep)
	for ; unit <= rest/10; unit *= 10 {
		scale++
	}
	for whole := true; ; scale-- {
		digits, rest = append(digits, '0'+byte(rest/unit)), rest%unit
		if rest < width || whole && rest == width {
			break
		}
		if whole = unit > 1<<fractionBits(); whole {
			unit /= 10
		} else {
			rest, width, distance = rest*10, width*10, distance*10
		}
	}
	// Then move the last digit towards x.
	for ; rest < distance && width-rest >= unit && (rest+unit < distance || distance-rest > rest+unit-distance); rest += unit {
		digits[len(digits)-1]--
	}
	return digits, scale
}

package script

import (
	"math"
	"math/big"
)

// C's pow, exp and log round correctly nearly always, and Go's do not: math.floor(8^(1/3)) would be 1, where Redis has 2.
// So these compute with twice the digits, and round once.

// A doubleDouble is the sum of two floats, of which lo is too small to change hi.
type doubleDouble struct{ hi, lo float64 }

var (
	ln2    = doubleDouble{math.Ln2, 2.3190468138462996e-17}
	log10E = doubleDouble{math.Log10E, 1.098319650216765e-17}
)

func exactly(x float64) doubleDouble { return doubleDouble{hi: x} }

// exactSum is Knuth's TwoSum.
func exactSum(a, b float64) doubleDouble {
	sum := a + b
	part := sum - a
	return doubleDouble{sum, a - (sum - part) + (b - part)}
}

func (a doubleDouble) plus(b doubleDouble) doubleDouble {
	sum := exactSum(a.hi, b.hi)
	return exactSum(sum.hi, sum.lo+a.lo+b.lo)
}

func (a doubleDouble) times(b doubleDouble) doubleDouble {
	product := float64(a.hi * b.hi) // the conversion keeps it from being fused with a sum
	return exactSum(product, math.FMA(a.hi, b.hi, -product)+a.hi*b.lo+a.lo*b.hi)
}

// expm1 returns e^x - 1 for a magnitude below 1. It sums Taylor's series for a fraction of x, and then doubles that.
func (a doubleDouble) expm1() (y doubleDouble) {
	const halvings, terms = 6, 10
	a = a.times(exactly(1.0 / (1 << halvings)))
	for n := float64(terms); n > 0; n-- {
		y = y.plus(exactly(1)).times(a.times(doubleDouble{1 / n, math.FMA(-1/n, n, 1) / n}))
	}
	for range halvings {
		y = y.times(y.plus(exactly(2)))
	}
	return y
}

func (a doubleDouble) exp() float64 {
	const beyondRange = 1000
	if !(math.Abs(a.hi) < beyondRange) {
		return math.Exp(a.hi)
	}
	exponent := math.Round(a.hi / math.Ln2)
	return math.Ldexp(a.plus(ln2.times(exactly(-exponent))).expm1().plus(exactly(1)).hi, int(exponent))
}

// preciseLog improves Go's logarithm of a positive, finite x by a step of Newton's method.
func preciseLog(x float64) doubleDouble {
	fraction, exponent := math.Frexp(x)
	if fraction < math.Sqrt2/2 {
		fraction, exponent = 2*fraction, exponent-1
	}
	y := math.Log(fraction)
	step := exactly(-y).expm1().times(exactly(fraction)).plus(exactly(fraction - 1))
	return step.plus(exactly(y)).plus(ln2.times(exactly(float64(exponent))))
}

func exp(x float64) float64 { return exactly(x).exp() }

// logarithm returns the function that multiplies the natural logarithm by a factor.
func logarithm(factor doubleDouble) func(x float64) float64 {
	return func(x float64) float64 {
		if x <= 0 || !isFinite(x) {
			return math.Log(x)
		}
		return preciseLog(x).times(factor).hi
	}
}

func pow(x, y float64) float64 {
	const mostFactors = 64
	switch z := math.Pow(x, y); {
	case z == 0 || !isFinite(z) || !isFinite(x) || !isFinite(y) || math.Abs(x) == 1 || y == 0 || y == 0.5:
		return z
	case y == math.Trunc(y) && (x == 2 || y > 0 && x == math.Trunc(x) && math.Abs(z) < 1<<53): // which is exact
		return z
	case y == math.Trunc(y) && y > 0 && y <= mostFactors:
		return wholePower(x, int(y))
	default:
		return math.Copysign(preciseLog(math.Abs(x)).times(exactly(y)).exp(), z)
	}
}

// wholePower is exact where the power lies halfway between two floats, as the square of an integer may.
func wholePower(x float64, n int) float64 {
	const precision = 192
	power, factor := big.NewFloat(1).SetPrec(precision), big.NewFloat(x).SetPrec(precision)
	for ; n > 0; n /= 2 {
		if n%2 == 1 {
			power.Mul(power, factor)
		}
		factor.Mul(factor, factor)
	}
	z, _ := power.Float64()
	return z
}

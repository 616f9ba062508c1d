package web

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/guard"
)

func TestRelationsReadAsTheyWereWritten(t *testing.T) {
	n, m, number := dim.Symbol(0), dim.Symbol(1), dim.Const
	mod := func(a, b dim.Expr) dim.Expr { return a.Sub(a.Div(b).Mul(b)) }
	w := wording{names: map[string]string{"s0": "n", "s1": "m"}}
	for want, r := range map[string]relation{
		"n is a multiple of 8":                       {mod(n, number(8)), number(0), guard.Equal},
		"n is a multiple of 4":                       {n.Div(number(4)).Mul(number(4)), n, guard.Equal},
		"n is not a multiple of m":                   {number(0), mod(n, m), guard.NotEqual},
		"n × m is a multiple of 1,024":               {mod(n.Mul(m), number(1024)), number(0), guard.Equal},
		"n + 3 is a multiple of 8":                   {mod(n.Add(number(3)), number(8)), number(0), guard.Equal},
		"⌊n / 2⌋ is a multiple of 4":                 {number(0), mod(n.Div(number(2)), number(4)), guard.Equal},
		"n % 8 equals 3":                             {mod(n, number(8)), number(3), guard.Equal},
		"n % 8 is at least 2":                        {number(2), mod(n, number(8)), guard.AtMost},
		"n % 8 equals m % 8":                         {mod(n, number(8)), mod(m, number(8)), guard.Equal},
		"(n % 8) % 3 equals 1":                       {mod(mod(n, number(8)), number(3)), number(1), guard.Equal},
		"(n % 3) + (n % 8) is at most 4":             {mod(n, number(8)).Add(mod(n, number(3))), number(4), guard.AtMost},
		"2 × (n % 8) is not m":                       {mod(n, number(8)).Mul(number(2)), m, guard.NotEqual},
		"8 × ⌊n / 8⌋ equals m":                       {n.Div(number(8)).Mul(number(8)), m, guard.Equal},
		"⌊(n + 7) / 8⌋ is at most m":                 {n.Add(number(7)).Div(number(8)), m, guard.AtMost},
		"⌊m / (n − 2)⌋ equals 5":                     {m.Div(n.Sub(number(2))), number(5), guard.Equal},
		"max(n, m) is at most 4,096":                 {n.Max(m), number(4096), guard.AtMost},
		"n is less than m":                           {n.Add(number(1)), m, guard.AtMost},
		"n is at most m + 2":                         {n.Sub(number(2)), m, guard.AtMost},
		"n equals 0":                                 {n, number(0), guard.Equal},
		"0 equals 0":                                 {n, n, guard.Equal},
		"n + 9,223,372,036,854,775,807 is not m − 5": {n.Add(number(math.MaxInt64)), m.Sub(number(5)), guard.NotEqual},
	} {
		if got := w.relation(r); got != want {
			t.Errorf("%v %s %v: got %q, want %q", r.left, r.op, r.right, got, want)
		}
	}
}

func TestFoldingRemaindersKeepsARelationsValue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var generate func(depth int) dim.Expr
	generate = func(depth int) dim.Expr {
		if depth == 0 {
			return []dim.Expr{dim.Symbol(0), dim.Symbol(1), dim.Const(2 + random.Int64N(7))}[random.IntN(3)]
		}
		a, b := generate(depth-1), generate(random.IntN(depth))
		remainder := a.Sub(a.Div(b).Mul(b))
		return []dim.Expr{a.Add(b), a.Sub(b), a.Mul(b), a.Div(b), a.Max(b), remainder, remainder}[random.IntN(7)]
	}
	total := func(terms []term) (sum dim.Expr) {
		for _, t := range terms {
			product := dim.Const(t.coefficient)
			for _, factor := range t.factors {
				value := expression(factor)
				if function, n, d := call(factor); function == "mod" {
					value = n.Sub(n.Div(d).Mul(d))
				}
				product = product.Mul(value)
			}
			sum = sum.Add(product)
		}
		return sum
	}
	for range 1000 {
		r := relation{generate(3), generate(random.IntN(3)), guard.Equal}
		left, right := r.sides()
		symbols := []int64{1 + random.Int64N(200), 1 + random.Int64N(200)}
		want, defined := r.left.Sub(r.right).Eval(symbols)
		if got, _ := total(left).Sub(total(right)).Eval(symbols); defined && got != want || new(wording).relation(r) == "" {
			t.Fatalf("%v == %v became %v and %v, which differ by %d at %v, not %d", r.left, r.right, left, right, got, symbols, want)
		}
	}
}

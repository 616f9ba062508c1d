package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/guard"
)

// maxExpression limits the text of an expression, as written and multiplied out.
const maxExpression = 512

// An expression is a JSON number, or a string of arithmetic on dimension names.
type expression string

func (e *expression) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(e)) != nil {
		*e = expression(data)
	}
	return nil
}

// dimensions maps the names of a signature's open axes to symbols.
type dimensions map[string]int

var (
	namePattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`[\pL_][\pL\p{Nd}_]*`)
	})
	errArithmetic = errors.New("it may hold only integers, dimension names, brackets and + - * / %")
)

func (e expression) isName() bool { return e != "" && namePattern().FindString(string(e)) == string(e) }

// nameMark goes before each name, so that Go's parser takes none for a keyword.
const nameMark = "_"

func parseSyntax(text string) (ast.Expr, error) {
	if len(text) > maxExpression {
		return nil, fmt.Errorf("it is longer than %d bytes", maxExpression)
	}
	if strings.Contains(text, "//") || strings.Contains(text, "/*") { // Go's parser would skip a comment
		return nil, fmt.Errorf("%w; one / rounds down", errArithmetic)
	}
	node, err := parser.ParseExpr(namePattern().ReplaceAllString(text, nameMark+"$0"))
	if err != nil {
		return nil, fmt.Errorf("it is malformed; %w", errArithmetic)
	}
	return node, nil
}

func (d dimensions) parse(e expression) (dim.Expr, error) {
	var value dim.Expr
	node, err := parseSyntax(string(e))
	if err == nil {
		value, err = d.value(node)
	}
	if err != nil {
		return value, fmt.Errorf("the expression %.80q: %w", e, err)
	}
	return value, nil
}

func (d dimensions) parseAll(list []expression) ([]dim.Expr, error) {
	values := make([]dim.Expr, len(list))
	for i, e := range list {
		var err error
		values[i], err = d.parse(e)
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (d dimensions) value(node ast.Expr) (dim.Expr, error) {
	switch node := node.(type) {
	case *ast.ParenExpr:
		return d.value(node.X)
	case *ast.Ident:
		name := strings.TrimPrefix(node.Name, nameMark)
		if symbol, ok := d[name]; ok {
			return dim.Symbol(symbol), nil
		}
		return dim.Expr{}, fmt.Errorf("no input has a dimension named %q", name)
	case *ast.BasicLit:
		if n, err := strconv.ParseInt(node.Value, 10, 64); err == nil {
			return dim.Const(n), nil
		}
	case *ast.UnaryExpr:
		if node.Op == token.SUB {
			x, err := d.value(node.X)
			return dim.Const(0).Sub(x), err
		}
	case *ast.BinaryExpr:
		if apply := operators[node.Op]; apply != nil {
			x, y, err := d.sides(node)
			x = apply(x, y)
			if err == nil && len(x.String()) > maxExpression {
				err = errors.New("it grows too long when multiplied out")
			}
			return x, err
		}
	}
	return dim.Expr{}, errArithmetic
}

var operators = map[token.Token]func(x, y dim.Expr) dim.Expr{
	token.ADD: dim.Expr.Add,
	token.SUB: dim.Expr.Sub,
	token.MUL: dim.Expr.Mul,
	token.QUO: dim.Expr.Div,
	token.REM: func(x, y dim.Expr) dim.Expr { return x.Sub(x.Div(y).Mul(y)) },
}

func (d dimensions) sides(node *ast.BinaryExpr) (x, y dim.Expr, err error) {
	x, err = d.value(node.X)
	if err == nil {
		y, err = d.value(node.Y)
	}
	if err != nil {
		return dim.Expr{}, dim.Expr{}, err
	}
	return x, y, nil
}

// guard reads a comparison of two expressions.
func (d dimensions) guard(text string) (guard.Guard, error) {
	node, err := parseSyntax(text)
	if err != nil {
		return guard.Guard{}, err
	}
	if comparison, ok := ast.Unparen(node).(*ast.BinaryExpr); ok {
		x, y, err := d.sides(comparison)
		switch one := dim.Const(1); comparison.Op {
		case token.EQL:
			return guard.Shape(x, guard.Equal, y), err
		case token.NEQ:
			return guard.Shape(x, guard.NotEqual, y), err
		case token.LEQ:
			return guard.Shape(x, guard.AtMost, y), err
		case token.LSS:
			return guard.Shape(x.Add(one), guard.AtMost, y), err
		case token.GEQ:
			return guard.Shape(y, guard.AtMost, x), err
		case token.GTR:
			return guard.Shape(y.Add(one), guard.AtMost, x), err
		}
	}
	return guard.Guard{}, errors.New("it must be one comparison, by == != < <= > or >=")
}

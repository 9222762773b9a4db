package script

import (
	"math"
	"slices"
	"strconv"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/ast"
)

// maxListItems is as many as the compiler can put into one table.
const maxListItems = 25_000

func (r *rewriter) expressions(list []ast.Expr) []ast.Expr {
	for i, e := range list {
		list[i] = r.expression(e)
	}
	return list
}

func (r *rewriter) expression(expression ast.Expr) ast.Expr {
	defer r.enter(expression)()
	switch e := expression.(type) {
	case *ast.StringExpr:
		return r.text(e.Value)
	case *ast.NumberExpr:
		return r.number(e.Value)
	case *ast.IdentExpr:
		return r.variable(e)
	case *ast.AttrGetExpr:
		return r.field(e)
	case *ast.TableExpr:
		return r.constructor(e)
	case *ast.FunctionExpr:
		r.function(e)
	case *ast.FuncCallExpr:
		if e.Func != nil {
			e.Func = r.expression(e.Func)
		} else {
			e.Receiver = r.expression(e.Receiver)
			r.countLiteral(e.Method)
		}
		r.expressions(e.Args)
	case *ast.LogicalOpExpr:
		e.Lhs, e.Rhs = r.condition(e.Lhs), r.condition(e.Rhs)
	case *ast.UnaryNotOpExpr:
		e.Expr = r.condition(e.Expr)
	case *ast.RelationalOpExpr:
		e.Lhs, e.Rhs = r.expression(e.Lhs), r.expression(e.Rhs)
	case *ast.StringConcatOpExpr:
		return r.concatenation(e)
	case *ast.ArithmeticOpExpr:
		return r.arithmetic(e)
	case *ast.UnaryMinusOpExpr:
		e.Expr = r.expression(e.Expr)
		if number, ok := e.Expr.(*ast.NumberExpr); ok && number.Value == "0" {
			return r.name("@-0") // the compiler would take it for the constant 0
		} else if is[*ast.ArithmeticOpExpr](e.Expr) {
			return r.call("__unm", single(e.Expr)) // which it might compute to be 0
		}
	case *ast.UnaryLenOpExpr:
		return r.call("#", single(r.expression(e.Expr)))
	}
	return expression
}

// condition keeps the compiler from making a bare jump of a constant, which it can misread as a break's.
func (r *rewriter) condition(e ast.Expr) ast.Expr {
	switch e.(type) {
	case *ast.NilExpr:
		return r.name("@nil")
	case *ast.FalseExpr:
		return r.name("@false")
	case *ast.TrueExpr:
		return r.name("@true")
	case *ast.NumberExpr, *ast.StringExpr:
		return at(r, &ast.LogicalOpExpr{Operator: "and", Lhs: r.name("@true"), Rhs: r.expression(e)})
	}
	return r.expression(e)
}

func (r *rewriter) countLiteral(literal string) {
	r.literals[literal] = struct{}{}
	if r.searched += len(r.literals); r.searched > maxSearch {
		r.refuse("the script has too many constants: pass them in ARGV")
	}
}

// number spells a literal so that the compiler reads it as Lua does. It would take 0010 for octal.
func (r *rewriter) number(literal string) ast.Expr {
	value, ok := parseNumber(literal)
	if !ok {
		r.refuse("malformed number near '" + clip(literal) + "'")
	}
	if math.IsInf(value, 0) {
		return r.name("@math.huge")
	}
	r.countLiteral(literal)
	return at(r, &ast.NumberExpr{Value: strconv.FormatFloat(value, 'g', -1, 64)})
}

func (r *rewriter) variable(e *ast.IdentExpr) ast.Expr {
	switch local, global := r.lookUp(e.Value), "@"+e.Value; {
	case local != nil:
		local.used = true
		return e
	case e.Value == "_G":
		return r.call("globals")
	case e.Value == "KEYS" || e.Value == "ARGV" || constants[global] != nil:
		return r.name(global)
	default:
		return r.call("missingGlobal", r.text(e.Value))
	}
}

// field makes one constant of a library's member, such as redis.call.
func (r *rewriter) field(e *ast.AttrGetExpr) ast.Expr {
	e.Object, e.Key = r.expression(e.Object), r.expression(e.Key)
	library, _ := e.Object.(*ast.IdentExpr)
	if key, ok := e.Key.(*ast.StringExpr); ok && library != nil && constants[library.Value+"."+key.Value] != nil {
		return r.name(library.Value + "." + key.Value)
	}
	return e
}

func (r *rewriter) function(e *ast.FunctionExpr) {
	if r.functions++; r.functions > maxFunctions {
		r.refuse("the script has too many functions")
	}
	defer r.forget(len(r.declared))
	r.declare(e.ParList.Names...)
	arg := new(variable)
	if e.ParList.HasVargs {
		r.declare("arg")
		arg = r.lookUp("arg")
	}
	if r.statements(e.Stmts); arg.used {
		e.Stmts = slices.Insert(e.Stmts, 0, r.local([]string{"arg"}, r.call("pack", at(r, &ast.Comma3Expr{}))))
	}
}

func (r *rewriter) concatenation(e *ast.StringConcatOpExpr) ast.Expr {
	parts := []ast.Expr{e.Lhs}
	for is[*ast.StringConcatOpExpr](e.Rhs) {
		e = e.Rhs.(*ast.StringConcatOpExpr)
		parts = append(parts, e.Lhs)
	}
	return r.call("..", append(r.expressions(parts), single(r.expression(e.Rhs)))...)
}

// arithmetic leaves to the interpreter only what cannot give -0, which it would store as 0.
func (r *rewriter) arithmetic(e *ast.ArithmeticOpExpr) ast.Expr {
	e.Lhs, e.Rhs = r.expression(e.Lhs), r.expression(e.Rhs)
	if number, ok := e.Rhs.(*ast.NumberExpr); ok && number.Value != "0" && (e.Operator == "+" || e.Operator == "-") {
		return e
	}
	return r.call(e.Operator, e.Lhs, single(e.Rhs))
}

// constructor leaves to the interpreter only a list of a known length, since the compiler gets some mixtures wrong.
// Any other table is built from a list of all keys and values, and a string that says which is which.
func (r *rewriter) constructor(e *ast.TableExpr) ast.Expr {
	var layout []byte
	var list []*ast.Field
	plain := true
	for i, field := range e.Fields {
		role := byte(listItem)
		if field.Key != nil {
			role, plain = keyedItem, false
			list = append(list, &ast.Field{Value: r.expression(field.Key)})
		}
		value := r.expression(field.Value)
		if field.Key != nil || i < len(e.Fields)-1 || !isMultiple(value) {
			layout, value = append(layout, role), single(value)
		} else if plain = false; len(list)%lua.FieldsPerFlush == 0 && len(list) > 0 {
			// After a whole batch of items, the compiler would put the last one's values over that batch.
			layout, list = append(layout, padding), append(list, &ast.Field{Value: at(r, &ast.NilExpr{})})
		}
		list = append(list, &ast.Field{Value: value})
	}
	if len(list) > maxListItems {
		r.refuse("the table has too many items: pass them in ARGV")
	}
	if e.Fields = list; plain {
		return e
	}
	return r.call("construct", e, r.text(string(layout)))
}

package script

import (
	"slices"
	"strconv"

	"github.com/yuin/gopher-lua/ast"
)

// Limits on a script's shape, beyond which gopher-lua's compiler takes too long or goes wrong.
const (
	maxNesting   = 1000
	maxFunctions = 1000
	// maxSearch bounds the constants that the compiler compares: for each literal, all earlier ones.
	maxSearch = 100_000_000
)

// A rewriter turns a syntax tree into one that gopher-lua runs as Lua 5.1 runs the original.
// Names that it makes up begin with @, which no script can write. It panics with a [syntaxError].
type rewriter struct {
	scope     map[string][]*variable // by name, the innermost last
	declared  []string               // in order
	line      int                    // of the nodes that it makes
	depth     int
	functions int
	literals  map[string]struct{}
	searched  int
}

type variable struct{ used bool }

// rewrite returns a chunk whose first function is as [compile] describes.
func rewrite(body []ast.Stmt, deferred bool) []ast.Stmt {
	r := &rewriter{scope: map[string][]*variable{}, literals: map[string]struct{}{}, line: 1}
	parameters := []string{"@KEYS", "@ARGV"}
	main := r.closure(nil, true, r.block(body))
	if deferred {
		main = r.closure(parameters, false, r.returning(main))
	} else {
		main.ParList.Names = parameters
	}
	return r.returning(main)
}

func (r *rewriter) refuse(problem string) { panic(syntaxError{r.line, problem}) }

// enter begins a node. What it returns ends it.
func (r *rewriter) enter(node ast.PositionHolder) (leave func()) {
	outer := r.line
	r.line = max(node.Line(), 1)
	if r.depth++; r.depth > maxNesting {
		r.refuse("chunk has too many syntax levels")
	}
	return func() { r.line, r.depth = outer, r.depth-1 }
}

func (r *rewriter) declare(names ...string) {
	for _, name := range names {
		r.scope[name] = append(r.scope[name], new(variable))
	}
	r.declared = append(r.declared, names...)
}

// forget ends the scope of all but the first n variables.
func (r *rewriter) forget(n int) {
	for _, name := range r.declared[n:] {
		r.scope[name] = r.scope[name][:len(r.scope[name])-1]
	}
	r.declared = r.declared[:n]
}

// lookUp returns nil for a global.
func (r *rewriter) lookUp(name string) *variable {
	if variables := r.scope[name]; len(variables) > 0 {
		return variables[len(variables)-1]
	}
	return nil
}

func (r *rewriter) block(body []ast.Stmt, names ...string) []ast.Stmt {
	defer r.forget(len(r.declared))
	r.declare(names...)
	return r.statements(body)
}

func (r *rewriter) statements(body []ast.Stmt) []ast.Stmt {
	for i, statement := range body {
		body[i] = r.statement(statement)
	}
	return body
}

func (r *rewriter) statement(statement ast.Stmt) ast.Stmt {
	defer r.enter(statement)()
	switch s := statement.(type) {
	case *ast.AssignStmt:
		return r.assignment(s.Lhs, s.Rhs)
	case *ast.FuncDefStmt:
		return r.definition(s)
	case *ast.LocalAssignStmt:
		r.declaration(s)
	case *ast.FuncCallStmt:
		s.Expr = r.expression(s.Expr)
	case *ast.ReturnStmt:
		r.expressions(s.Exprs)
	case *ast.DoBlockStmt:
		r.block(s.Stmts)
	case *ast.IfStmt:
		s.Condition = r.condition(s.Condition)
		r.block(s.Then)
		r.block(s.Else)
	case *ast.WhileStmt:
		s.Condition = r.condition(s.Condition)
		s.Stmts = r.loopBody(s.Stmts, nil)
	case *ast.RepeatStmt:
		s.Stmts = r.loopBody(s.Stmts, &s.Condition)
	case *ast.NumberForStmt:
		s.Init, s.Limit = r.loopNumber(s.Init, "initial value"), r.loopNumber(s.Limit, "limit")
		if s.Step != nil {
			s.Step = r.loopNumber(s.Step, "step")
		}
		s.Stmts = r.loopBody(s.Stmts, nil, s.Name)
	case *ast.GenericForStmt:
		return r.genericFor(s)
	case *ast.BreakStmt:
		// The compiler misreads a jump back to a jump, so no loop may begin with one.
		return r.do(r.local([]string{"@"}), s)
	default:
		r.refuse("Lua 5.1 has no goto and no labels")
	}
	return statement
}

func (r *rewriter) declaration(s *ast.LocalAssignStmt) {
	// Only its last line tells "local function f" from "local f = function".
	if s.LastLine() != 0 {
		r.declare(s.Names...)
		r.expressions(s.Exprs)
		return
	}
	r.expressions(s.Exprs)
	r.declare(s.Names...)
	if len(s.Exprs) == 1 && is[*ast.FunctionExpr](s.Exprs[0]) {
		s.Exprs = append(s.Exprs, at(r, &ast.NilExpr{})) // or the compiler would take it for the former
	}
}

func (r *rewriter) definition(s *ast.FuncDefStmt) ast.Stmt {
	target := s.Name.Func
	if target == nil {
		target = at(r, &ast.AttrGetExpr{Object: s.Name.Receiver, Key: at(r, &ast.StringExpr{Value: s.Name.Method})})
		s.Func.ParList.Names = slices.Insert(s.Func.ParList.Names, 0, "self")
	}
	return r.assignment([]ast.Expr{target}, []ast.Expr{s.Func})
}

// assignment evaluates everything into new variables first. The compiler would
// write to a target while it is still needed, as in "a, b = b, a".
func (r *rewriter) assignment(targets, values []ast.Expr) ast.Stmt {
	if len(targets) == 1 && len(values) == 1 {
		if field, ok := targets[0].(*ast.AttrGetExpr); ok {
			return r.perform("store", r.expression(field.Object), r.expression(field.Key), single(r.expression(values[0])))
		}
	}
	var names []string
	var operands []ast.Expr
	temporary := func() ast.Expr {
		names = append(names, "@"+strconv.Itoa(len(names)))
		return r.name(names[len(names)-1])
	}
	for _, target := range targets {
		if field, ok := target.(*ast.AttrGetExpr); ok {
			operands = append(operands, r.expression(field.Object), r.expression(field.Key))
			field.Object, field.Key = temporary(), temporary()
		}
	}
	operands = append(operands, r.expressions(values)...)
	var stores []ast.Stmt
	for _, target := range targets {
		stores = append(stores, r.store(target, temporary()))
	}
	stores = append(stores, r.local(names, operands...))
	slices.Reverse(stores) // Lua assigns from right to left
	return r.do(stores...)
}

func (r *rewriter) store(target, value ast.Expr) ast.Stmt {
	if field, ok := target.(*ast.AttrGetExpr); ok {
		return r.perform("store", field.Object, field.Key, value)
	}
	local := r.lookUp(target.(*ast.IdentExpr).Value)
	if local == nil {
		return r.perform("storeGlobal")
	}
	local.used = true
	return at(r, &ast.AssignStmt{Lhs: []ast.Expr{target}, Rhs: []ast.Expr{value}})
}

// loopBody rewrites a loop's statements, and the condition after them if there is one.
func (r *rewriter) loopBody(body []ast.Stmt, until *ast.Expr, names ...string) []ast.Stmt {
	defer r.forget(len(r.declared))
	r.declare(names...)
	functions := r.functions
	r.statements(body)
	if until != nil {
		*until = r.condition(*until)
	}
	if r.functions == functions {
		return body
	}
	// The compiler makes a break close the loop's upvalues only if it has already seen a function
	// capture one of the loop's variables. So each such loop begins with a capture that never runs.
	capture := r.local([]string{"@"}, r.closure(nil, false, r.returning(r.name("@loop"))))
	never := at(r, &ast.IfStmt{Condition: r.name("@false"), Then: []ast.Stmt{capture}})
	return append([]ast.Stmt{r.local([]string{"@loop"}), never}, body...)
}

// loopNumber lets a bound be a string, as ARGV[1] is.
func (r *rewriter) loopNumber(bound ast.Expr, role string) ast.Expr {
	if bound = r.expression(bound); is[*ast.NumberExpr](bound) {
		return bound
	}
	return r.call("loopNumber", bound, r.text(role))
}

// genericFor evaluates the iterator apart, unless it is one call. The compiler would leave stale values for those missing.
func (r *rewriter) genericFor(s *ast.GenericForStmt) ast.Stmt {
	values := r.expressions(s.Exprs)
	s.Stmts = r.loopBody(s.Stmts, nil, s.Names...)
	if len(values) == 1 && isMultiple(values[0]) {
		return s
	}
	names := []string{"@next", "@state", "@control"}
	s.Exprs = []ast.Expr{r.name(names[0]), r.name(names[1]), r.name(names[2])}
	return r.do(r.local(names, values...), s)
}

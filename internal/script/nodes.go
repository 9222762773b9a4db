package script

import "github.com/yuin/gopher-lua/ast"

// at puts a new node on the line that is being rewritten.
func at[Node ast.PositionHolder](r *rewriter, node Node) Node {
	node.SetLine(r.line)
	return node
}

func is[Kind ast.Expr](e ast.Expr) bool {
	_, ok := e.(Kind)
	return ok
}

// isMultiple reports whether an expression gives any number of values at the end of a list.
func isMultiple(expression ast.Expr) bool {
	switch e := expression.(type) {
	case *ast.FuncCallExpr:
		return !e.AdjustRet
	case *ast.Comma3Expr:
		return !e.AdjustRet
	}
	return false
}

// single puts an expression in parentheses.
func single(expression ast.Expr) ast.Expr {
	switch e := expression.(type) {
	case *ast.FuncCallExpr:
		e.AdjustRet = true
	case *ast.Comma3Expr:
		e.AdjustRet = true
	}
	return expression
}

func (r *rewriter) name(name string) ast.Expr { return at(r, &ast.IdentExpr{Value: name}) }

func (r *rewriter) text(text string) ast.Expr {
	r.countLiteral(text)
	return at(r, &ast.StringExpr{Value: text})
}

// call calls one of the [operators], for one value.
func (r *rewriter) call(operator string, args ...ast.Expr) ast.Expr {
	r.countLiteral(operator)
	return at(r, &ast.FuncCallExpr{Func: r.name(operatorPrefix + operator), Args: args, AdjustRet: true})
}

// perform is call as a statement.
func (r *rewriter) perform(operator string, args ...ast.Expr) ast.Stmt {
	return at(r, &ast.FuncCallStmt{Expr: r.call(operator, args...)})
}

func (r *rewriter) local(names []string, values ...ast.Expr) ast.Stmt {
	return at(r, &ast.LocalAssignStmt{Names: names, Exprs: values})
}

func (r *rewriter) do(body ...ast.Stmt) ast.Stmt { return at(r, &ast.DoBlockStmt{Stmts: body}) }

func (r *rewriter) returning(value ast.Expr) []ast.Stmt {
	return []ast.Stmt{at(r, &ast.ReturnStmt{Exprs: []ast.Expr{value}})}
}

func (r *rewriter) closure(parameters []string, variadic bool, body []ast.Stmt) *ast.FunctionExpr {
	return at(r, &ast.FunctionExpr{ParList: &ast.ParList{Names: parameters, HasVargs: variadic}, Stmts: body})
}

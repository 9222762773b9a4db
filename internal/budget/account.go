package budget

// An Account covers memory whose owner can neither wait nor fail, but can make do with less.
// One goroutine at a time may use it.
type Account struct {
	budget  *Budget
	step    int64
	eighths int64
	held    int64
}

// NewAccount returns an account that takes step bytes at a time. Less than one step is free.
// It stops growing once all accounts together hold so many eighths of the budget.
func (b *Budget) NewAccount(step, eighths int64) *Account {
	return &Account{budget: b, step: step, eighths: eighths}
}

// Resize makes the account cover that many bytes, and reports whether it could. Shrinking always succeeds.
func (a *Account) Resize(bytes int64) bool {
	held := bytes / a.step * a.step
	if held == a.held || held == a.held-a.step && bytes > 0 { // one spare step avoids taking the lock again and again at a boundary
		return true
	}
	b, growth := a.budget, held-a.held
	b.mu.Lock()
	defer b.mu.Unlock()
	if growth < 0 {
		b.resident += growth
		b.released.Broadcast()
	} else if b.accounted+growth > b.limit/8*a.eighths {
		return false
	} else if ok, _ := b.takeResident(growth); !ok {
		return false
	}
	b.accounted, a.held = b.accounted+growth, held
	return true
}

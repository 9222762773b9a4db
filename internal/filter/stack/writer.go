package stack

import "slices"

// A Writer holds the options of a change to a stack, and collects its effects.
// Its zero value suits a filter with no window that lives in memory only.
type Writer struct {
	// Now is the time from [Now]. Only a windowed filter reads it.
	Now int64
	// Overfill lets the newest layer take items past its capacity.
	Overfill bool
	// Exclusive says that no lookup is running, so a retired layer's memory can be freed at once.
	Exclusive bool
	// Budget, if there is one, is charged for each layer.
	Budget Budget
	// Recording asks for changes to be appended to Effects, and for changed chunks to be marked.
	Recording bool
	Effects   []byte
	// Unmarked spares [Stack.Apply] the marks of added items' chunks, for a filter that is never stored.
	Unmarked bool
	// Undo, if there is one, saves what each change overwrites. It must come from the same stack.
	Undo *Undo
	// Saved grows by the bytes that an Undo takes for adds.
	Saved int
	// Changed is set by every change, recorded or not.
	Changed bool
}

// A Budget keeps the account of the memory that filters take.
type Budget interface {
	// Take charges memory, or refuses it.
	Take(bytes int64) error
	// Give takes back the memory of what has been deleted.
	Give(bytes int64)
	// Hold changes the account either way, and is never refused.
	Hold(bytes int64)
}

// markChanged sets Changed, and reports whether to record the change.
func (w *Writer) markChanged() bool {
	w.Changed = true
	return w.Recording
}

// ExpectBits makes room in Effects for all bits of a filter. It charges the budget twice the new size of Effects,
// since the log copies them, and returns that charge. The caller takes it back with Budget.Hold.
func (w *Writer) ExpectBits(d Description) (held int64, err error) {
	if !w.Recording {
		return 0, nil
	}
	bytes := int(d.Bytes())
	held = 2 * int64(bytes+len(w.Effects))
	if err := w.take(held); err != nil {
		return 0, err
	}
	w.Effects = slices.Grow(w.Effects, bytes+bytes/1024+128*len(d.Layers))
	return held, nil
}

func (w *Writer) take(bytes int64) error {
	if w.Budget == nil || bytes <= 0 {
		w.hold(bytes)
		return nil
	}
	return w.Budget.Take(bytes)
}

func (w *Writer) give(bytes int64) {
	if w.Budget != nil {
		w.Budget.Give(bytes)
	}
}

func (w *Writer) hold(bytes int64) {
	if w.Budget != nil && bytes != 0 {
		w.Budget.Hold(bytes)
	}
}

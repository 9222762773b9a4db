package torture

import "testing"

func TestModelAllowsAnUncertainWriteOnceAtAnyLaterTime(t *testing.T) {
	const n, yes, no = names(""), answer(":1\r\n"), answer(":0\r\n")
	type exchange struct {
		op     op
		answer answer
	}
	added, found, denied := exchange{n.add(0, 1), yes}, exchange{n.contains(0, 1), yes}, exchange{n.contains(0, 1), no}
	deleted, fence := exchange{n.remove("DEL", 0), unknown}, exchange{}
	for name, c := range map[string]struct {
		history []exchange
		allowed bool
	}{
		"never":                {[]exchange{added, deleted, found, fence, found}, true},
		"at once":              {[]exchange{added, deleted, denied}, true},
		"after later requests": {[]exchange{deleted, added, found, denied}, true},
		"twice":                {[]exchange{added, deleted, denied, added, denied}, false},
		"and then undone":      {[]exchange{added, deleted, denied, found}, false},
		"after the fence":      {[]exchange{added, deleted, fence, found, denied}, false},
		"on another key":       {[]exchange{added, {n.remove("DEL", 1), unknown}, denied}, false},
	} {
		var err error
		m, at := newModel(), moment{span: span{1, 2}}
		for _, e := range c.history {
			switch {
			case err != nil:
				t.Fatalf("%s: before the last request, %v", name, err)
			case e.op.run == nil:
				m.fence(at.span)
			case e.answer == unknown:
				m.addUncertain([]op{e.op}, at)
			default:
				err = m.observe([]op{e.op}, []answer{e.answer}, at)
			}
		}
		if (err == nil) != c.allowed {
			t.Errorf("a deletion that takes effect %s: allowed should be %t, and the model says %v", name, c.allowed, err)
		}
	}
}

func TestModelHoldsAKeyToTheExpiryTimeThatItHasShown(t *testing.T) {
	const n = names("")
	m, at := newModel(), moment{span: span{1000, 1010}}
	if err := m.observe([]op{n.add(0, 1)}, []answer{":1\r\n"}, at); err != nil {
		t.Fatal(err)
	}
	m.addUncertain([]op{n.expireIn("PEXPIRE", 1, 0, 100, "")}, at)
	if err := m.observe([]op{n.expiry("PEXPIRETIME", 0)}, []answer{":1105\r\n"}, at); err != nil {
		t.Fatal(err)
	}
	for time, wrong := range map[int64]answer{1103: ":0\r\n", 1107: ":1\r\n"} {
		if _, err := m.after([]op{n.contains(0, 1)}, []answer{wrong}, moment{span: span{time, time}}); err == nil {
			t.Errorf("at %d, a key that expires at 1105 may answer %v", time, wrong)
		}
	}
	late := moment{span: span{2000, 2000}, onFollower: true}
	for i, found := range []answer{":1\r\n", ":0\r\n", ":1\r\n"} {
		if err := m.observe([]op{n.contains(0, 1)}, []answer{found}, late); (err == nil) != (i < 2) {
			t.Errorf("a follower may keep an expired key only until it has been seen gone, but at answer %d the model says %v", i, err)
		}
	}
}

func TestModelLetsOnlyAFollowerKeepAnExpiredKeyOnFullDisks(t *testing.T) {
	const n = names("")
	m, lookup := newModel(), []op{n.contains(0, 1)}
	if err := m.observe([]op{n.add(0, 1), n.expireIn("PEXPIRE", 1, 0, 100, "")}, []answer{":1\r\n", ":1\r\n"}, moment{span: span{1000, 1010}}); err != nil {
		t.Fatal(err)
	}
	if err := m.observe(lookup, []answer{":0\r\n"}, moment{span: span{2000, 2000}, disksFull: true}); err != nil {
		t.Fatal(err)
	}
	for _, onFollower := range []bool{false, true} {
		if _, err := m.after(lookup, []answer{":1\r\n"}, moment{span: span{2001, 2001}, onFollower: onFollower}); (err == nil) != onFollower {
			t.Errorf("with onFollower %t, the model says of an expired key that is found: %v", onFollower, err)
		}
	}
}

func TestModelHoldsToAnAcknowledgedDeletionOnFullDisks(t *testing.T) {
	const n = names("")
	m := newModel()
	if err := m.observe([]op{n.add(0, 1), n.expireIn("PEXPIRE", 1, 0, 100, "")}, []answer{":1\r\n", ":1\r\n"}, moment{span: span{1000, 1010}}); err != nil {
		t.Fatal(err)
	}
	if err := m.observe([]op{n.remove("DEL", 0)}, []answer{":1\r\n"}, moment{span: span{1105, 1105}, disksFull: true}); err != nil {
		t.Fatal(err)
	}
	if m.observe([]op{n.contains(0, 1)}, []answer{":1\r\n"}, moment{span: span{1106, 1106}, onFollower: true}) == nil {
		t.Error("the model lets a follower find a key that was deleted as it became due")
	}
}

package session

import "time"

// Rates are taken over the last ratePeriods whole periods, which make about Redis's 1.6 seconds.
const (
	ratePeriod  = time.Duration(1 << 28)
	ratePeriods = 6
)

// Rates are recent averages per second.
type Rates struct{ Commands, InputBytes, OutputBytes float64 }

// recent counts by period as batches end, so that no timer has to wake an idle server.
type recent [8]struct {
	period                  time.Duration
	commands, input, output uint64
}

func (r *recent) add(now time.Duration, t *tally) {
	period := now / ratePeriod
	slot := &r[uint64(period)%uint64(len(r))]
	if slot.period != period {
		slot.period, slot.commands, slot.input, slot.output = period, 0, 0, 0
	}
	slot.commands += uint64(t.total)
	slot.input += t.InputBytes
	slot.output += t.OutputBytes
}

func (r *recent) addTo(rates *Rates, now time.Duration) {
	seconds := (ratePeriods * ratePeriod).Seconds()
	for _, slot := range r {
		if age := now/ratePeriod - slot.period; age >= 1 && age <= ratePeriods {
			rates.Commands += float64(slot.commands) / seconds
			rates.InputBytes += float64(slot.input) / seconds
			rates.OutputBytes += float64(slot.output) / seconds
		}
	}
}

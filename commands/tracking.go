package commands

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// maxPrefixes bounds a client's prefixes, since every write is compared with each.
const maxPrefixes = 1024

type trackingOptions struct {
	optIn, optOut, broadcast, noLoop bool
	prefixes                         []string
}

func parseTracking(args [][]byte) (options trackingOptions, err error) {
	for ; len(args) > 0; args = args[1:] {
		switch {
		case resp.Is(args[0], string(session.OptIn)):
			options.optIn = true
		case resp.Is(args[0], string(session.OptOut)):
			options.optOut = true
		case resp.Is(args[0], string(session.Broadcast)):
			options.broadcast = true
		case resp.Is(args[0], "noloop"):
			options.noLoop = true
		case resp.Is(args[0], "redirect") && len(args) > 1:
			args, err = args[1:], resp.Errorf("REDIRECT is not supported: use RESP3, which gets invalidations on the same connection")
		case resp.Is(args[0], "prefix") && len(args) > 1:
			args = args[1:]
			options.prefixes = append(options.prefixes, string(args[0]))
		default:
			return options, errSyntax
		}
	}
	return options, err
}

// mode returns the mode that the options give a client.
func (o trackingOptions) mode(t session.Tracking) (session.TrackingMode, error) {
	const advice = "before disabling tracking for this client, and then re-enabling it with a different mode."
	switch {
	case o.prefixes != nil && !o.broadcast:
		return "", resp.Errorf("PREFIX option requires BCAST mode to be enabled")
	case t.On && o.broadcast != (t.Mode == session.Broadcast):
		return "", resp.Errorf("You can't switch BCAST mode on/off " + advice)
	case o.broadcast && (o.optIn || o.optOut):
		return "", resp.Errorf("OPTIN and OPTOUT are not compatible with BCAST")
	case o.optIn && o.optOut:
		return "", resp.Errorf("You can't specify both OPTIN mode and OPTOUT mode")
	case t.On && (o.optIn && t.Mode == session.OptOut || o.optOut && t.Mode == session.OptIn):
		return "", resp.Errorf("You can't switch OPTIN/OPTOUT mode " + advice)
	case o.broadcast:
		return session.Broadcast, nil
	case o.optIn:
		return session.OptIn, nil
	case o.optOut:
		return session.OptOut, nil
	}
	return session.TrackReads, nil
}

// CLIENT TRACKING ON|OFF [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]
func clientTracking(s *session.Session, args [][]byte) error {
	options, err := parseTracking(args[3:])
	switch {
	case resp.Is(args[2], "off") && !errors.Is(err, errSyntax): // the options no longer matter
		s.StopTracking()
		return okUnless(s, nil)
	case err != nil:
		return err
	case !resp.Is(args[2], "on"):
		return errSyntax
	case !s.Reply.RESP3:
		return resp.Errorf("tracking needs RESP3, which has invalidation messages: send HELLO 3 first")
	}
	return okUnless(s, startTracking(s, options))
}

func startTracking(s *session.Session, options trackingOptions) error {
	t := s.Tracking()
	mode, err := options.mode(t)
	if err != nil {
		return err
	}
	if mode == session.Broadcast && options.prefixes == nil {
		options.prefixes = []string{""}
	}
	if len(t.Prefixes)+len(options.prefixes) > maxPrefixes {
		return fmt.Errorf("a client may track at most %d prefixes", maxPrefixes)
	}
	if slices.ContainsFunc(options.prefixes, func(prefix string) bool { return len(prefix) > maxPattern }) {
		return fmt.Errorf("a prefix may have at most %d bytes", maxPattern)
	}
	s.StartTracking(mode, options.prefixes, options.noLoop)
	return nil
}

// CLIENT CACHING YES|NO
func clientCaching(s *session.Session, args [][]byte) error {
	switch yes, no := resp.Is(args[2], "yes"), resp.Is(args[2], "no"); {
	case !s.Tracking().On:
		return resp.Errorf("CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case yes && s.Tracking().Mode != session.OptIn:
		return resp.Errorf("CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	case no && s.Tracking().Mode != session.OptOut:
		return resp.Errorf("CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	case !yes && !no:
		return errSyntax
	}
	s.SetCaching()
	return okUnless(s, nil)
}

// CLIENT TRACKINGINFO
func clientTrackingInfo(s *session.Session, _ [][]byte) error {
	flags, redirect := []string{"off"}, int64(-1)
	var prefixes []string
	if t := s.Tracking(); t.On {
		flags, redirect, prefixes = []string{"on"}, 0, slices.Sorted(slices.Values(t.Prefixes))
		if t.Mode != session.TrackReads {
			flags = append(flags, string(t.Mode))
		}
		if t.Caching {
			flags = append(flags, map[session.TrackingMode]string{session.OptIn: "caching-yes", session.OptOut: "caching-no"}[t.Mode])
		}
		if t.NoLoop {
			flags = append(flags, "noloop")
		}
	}
	s.Reply.Map(3)
	s.Reply.String("flags")
	s.Reply.StringSet(flags)
	s.Reply.IntField("redirect", redirect)
	s.Reply.String("prefixes")
	s.Reply.Strings(prefixes)
	return nil
}

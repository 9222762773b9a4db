package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// buildProfiled builds bloomd with testdata/profile.go in it. The program stays beside its profiles.
func buildProfiled(profileDir, scratch string) (string, error) {
	root, rootErr := harness.Root()
	overlay, overlayErr := json.Marshal(map[string]map[string]string{"Replace": {
		filepath.Join(root, "cmd/bloomd/bench_profile.go"): filepath.Join(root, "bench/testdata/profile.go"),
	}})
	overlayFile, binary := filepath.Join(scratch, "overlay.json"), filepath.Join(profileDir, "bloomd")
	if err := errors.Join(rootErr, overlayErr, os.WriteFile(overlayFile, overlay, 0o600)); err != nil {
		return "", err
	}
	if out, err := exec.Command("go", "build", "-C", root, "-overlay", overlayFile, "-o", binary, "./cmd/bloomd").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building bloomd: %w\n%s", err, out)
	}
	return binary, nil
}

func (s *server) configureProfile() error {
	if s.isPeer() || s.lab.options.Profile == "" {
		return nil
	}
	s.profileAddrs = map[*harness.Process]string{}
	for _, node := range s.nodes {
		port, err := harness.FreePort()
		if err != nil {
			return err
		}
		s.profileAddrs[node] = harness.Loopback(port)
		node.Env = []string{"BENCH_PROFILE_ADDR=" + s.profileAddrs[node]}
	}
	return nil
}

// startProfile starts a CPU profile of bloomd, if profiles are wanted. stop writes it to ROW-N.pprof.
func (s *server) startProfile() (stop func() error) {
	if s.profileAddrs == nil {
		return func() error { return nil }
	}
	conn, err := net.Dial("tcp", s.profileAddrs[s.nodes[0]])
	return func() error {
		if err != nil {
			return fmt.Errorf("starting a profile: %w", err)
		}
		defer conn.Close()
		closeErr := conn.(*net.TCPConn).CloseWrite()
		profile, readErr := io.ReadAll(conn)
		s.profiles++
		name := fmt.Sprintf("%s-%d.pprof", strings.ReplaceAll(s.lab.row, "/", "-"), s.profiles)
		return errors.Join(closeErr, readErr, os.WriteFile(filepath.Join(s.lab.options.Profile, name), profile, 0o600))
	}
}

package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	program       = "bloomd"
	mainPackage   = "./cmd/bloomd"
	noticesFolder = "licenses"
)

var noticePattern = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)`)

// contents returns the files of a platform's archive, by name.
func contents(target platform, version string) (map[string][]byte, error) {
	scratch, err := os.MkdirTemp("", "bloomd-release")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	binary := filepath.Join(scratch, program)
	if _, err := goFor(target, "build", "-trimpath", "-ldflags=-s -w -X main.version="+version, "-o", binary, mainPackage); err != nil {
		return nil, err
	}
	sources, err := notices(target)
	if err != nil {
		return nil, err
	}
	sources[program] = binary
	if target.system == "linux" {
		sources["bloomd.service"] = "packaging/bloomd.service"
	}
	for _, pattern := range manualPatterns {
		matches, _ := filepath.Glob(pattern) // It fails only on a malformed pattern.
		for _, match := range matches {
			sources[filepath.ToSlash(match)] = match
		}
	}
	files := map[string][]byte{}
	for name, source := range sources {
		if files[name], err = os.ReadFile(source); err != nil {
			return nil, err
		}
	}
	for name := range files {
		if path.Ext(name) == ".md" && !strings.HasPrefix(name, noticesFolder) {
			files[name] = unlinkSource(name, files)
		}
	}
	return files, nil
}

// notices finds the licences of what is linked in, most of which ask to go with the binary.
func notices(target platform) (map[string]string, error) {
	const format = `{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}`
	modules, err := goFor(target, "list", "-deps", "-f", format, mainPackage)
	if err != nil {
		return nil, err
	}
	root, err := goFor(target, "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	sources := map[string]string{}
	for _, line := range slices.Compact(strings.Split(modules+"\ngo "+root, "\n")) {
		module, directory, _ := strings.Cut(line, " ")
		entries, err := os.ReadDir(directory)
		if err != nil {
			return nil, fmt.Errorf("looking for the licence of %s: %w", module, err)
		}
		for _, entry := range entries {
			if entry.Type().IsRegular() && noticePattern.MatchString(entry.Name()) {
				sources[path.Join(noticesFolder, module, entry.Name())] = filepath.Join(directory, entry.Name())
			}
		}
	}
	return sources, nil
}

// pack returns a gzipped tar of the files inside one directory, with nothing of this machine in it.
func pack(directory string, files map[string][]byte, modified time.Time) ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: path.Join(directory, name), Size: int64(len(files[name])), Mode: 0o644, ModTime: modified}
		if name == program {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(files[name]); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}

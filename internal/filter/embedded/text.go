package embedded

import (
	"bytes"
	"encoding/base64"
	"fmt"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
)

// MarshalText returns what WriteTo writes, in base64.
func (f *Filter) MarshalText() ([]byte, error) {
	data, err := f.MarshalBinary()
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.AppendEncode(nil, data), nil
}

// UnmarshalText is Unmarshal for what MarshalText returned. XML keeps the white space around it.
func (f *Filter) UnmarshalText(text []byte, accept Accept) error {
	data, err := base64.StdEncoding.AppendDecode(nil, bytes.TrimSpace(text))
	if err != nil {
		return fmt.Errorf("%w: %w", dump.ErrBadData, err)
	}
	return f.Unmarshal(data, accept)
}

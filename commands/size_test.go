package commands

import "testing"

func TestSizesAreReadAsRedisAndKubernetesWriteThem(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "0mb": 0, "100": 100, "100b": 100, "1k": 1 << 10, "256mb": 256 << 20, "1.5GB": 3 << 29, "2 GiB": 2 << 30,
		"64Ki": 64 << 10, "512Mi": 512 << 20, "512mi": 512 << 20, "1.5Gi": 3 << 29, "1Ti": 1 << 40, " 1Gi\r": 1 << 30, "129e6": 129e6,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "Mi", "512i", "512Mii", "1ib", "-1", "0.5", "1.2.3", "1_0mb", "0x1p4", "1,5gb", "inf", "1e30", "99999pb"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}

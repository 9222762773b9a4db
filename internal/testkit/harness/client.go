package harness

import (
	"bufio"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"
)

// Client is a connection that hands back replies exactly as they arrived.
type Client struct {
	net.Conn
	// Timeout bounds each Send and Receive. It starts as Patience.
	Timeout time.Duration
	reader  *bufio.Reader
	scratch []byte
}

// Dial connects to a TCP address.
func Dial(addr string) (*Client, error) {
	conn, err := net.DialTimeout("tcp", addr, Patience)
	if err != nil {
		return nil, err
	}
	return NewClient(conn), nil
}

// NewClient talks over a connection of any kind.
func NewClient(conn net.Conn) *Client {
	return &Client{Conn: conn, Timeout: Patience, reader: bufio.NewReaderSize(conn, 16<<10)}
}

// AppendCommand appends the encoding of a command to dst.
func AppendCommand(dst []byte, args ...string) []byte {
	dst = redcon.AppendArray(dst, len(args))
	for _, arg := range args {
		dst = redcon.AppendBulkString(dst, arg)
	}
	return dst
}

// Send writes commands in one piece, without waiting for their replies.
func (c *Client) Send(commands ...[]string) error {
	var request []byte
	for _, args := range commands {
		request = AppendCommand(request, args...)
	}
	if err := c.SetWriteDeadline(time.Now().Add(c.Timeout)); err != nil {
		return err
	}
	_, err := c.Write(request)
	return err
}

// Receive reads one reply or push message.
func (c *Client) Receive() (Reply, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.Timeout)); err != nil {
		return "", err
	}
	return c.readReply()
}

// Do sends a command and reads its reply. An error reply is a reply like any
// other: the error is that of the connection.
func (c *Client) Do(args ...string) (Reply, error) {
	if err := c.Send(args); err != nil {
		return "", err
	}
	return c.Receive()
}

// Call is Do with an error reply returned as an error.
func (c *Client) Call(args ...string) (Reply, error) {
	reply, err := c.Do(args...)
	if err == nil {
		err = reply.Err()
	}
	if err != nil {
		return reply, fmt.Errorf("%s: %w", describe(args), err)
	}
	return reply, nil
}

// Info returns the fields of INFO ALL.
func (c *Client) Info() (map[string]string, error) {
	reply, err := c.Call("INFO", "ALL")
	fields := map[string]string{}
	for line := range strings.Lines(reply.Text()) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields, err
}

// Figure returns a field of INFO ALL that is an integer.
func (c *Client) Figure(name string) (int64, error) {
	info, err := c.Info()
	if err != nil {
		return 0, err
	}
	value, err := strconv.ParseInt(info[name], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("INFO's field %s: %w", name, err)
	}
	return value, nil
}

// Chunk is one reply of BF.SCANDUMP, and the arguments of one BF.LOADCHUNK.
type Chunk struct {
	Iterator int64
	Data     string
}

// Dump runs BF.SCANDUMP to its end and calls visit with each chunk.
func (c *Client) Dump(key string, visit func(Chunk) error) error {
	for iterator := int64(0); ; {
		reply, err := c.Call("BF.SCANDUMP", key, strconv.FormatInt(iterator, 10))
		if err != nil {
			return err
		}
		pair := reply.Elements()
		if len(pair) != 2 {
			return fmt.Errorf("BF.SCANDUMP answered %.80q", reply)
		}
		if iterator = pair[0].Int(); iterator == 0 {
			return nil
		}
		if err := visit(Chunk{iterator, pair[1].Text()}); err != nil {
			return err
		}
	}
}

// Load sends one chunk of a dump.
func (c *Client) Load(key string, chunk Chunk) error {
	_, err := c.Call("BF.LOADCHUNK", key, strconv.FormatInt(chunk.Iterator, 10), chunk.Data)
	return err
}

// describe shortens a command for a message.
func describe(args []string) string {
	if len(args) > 10 {
		return fmt.Sprintf("%.40q and %d more", args[:10], len(args)-10)
	}
	return fmt.Sprintf("%.40q", args)
}

// Makes MCP requests with the official Go SDK's client, and prints a report. See Driver in test/interop/mcp-clients.
//
//	client http|stdio legacy|auto URL STEPS
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	acknowledged = "notifications/subscriptions/acknowledged"
	toolsChanged = "notifications/tools/list_changed"
)

type step struct {
	Method  string
	Params  json.RawMessage
	Answers map[string]map[string]any
	Cancel  bool
}

type outcome struct {
	Result   any       `json:"result,omitempty"`
	Error    string    `json:"error,omitempty"`
	Progress []float64 `json:"progress"`
	Logs     []any     `json:"logs"`
}

// user is what the client's handlers share with the step that is running.
type user struct {
	sync.Mutex
	step    step
	outcome outcome
	cancel  func()
	heard   map[string]bool
}

func (u *user) with(change func()) {
	u.Lock()
	defer u.Unlock()
	change()
}

// hear waits for a notification that has come since the last wait for it.
func (u *user) hear(method string) error {
	for range 1500 {
		var heard bool
		u.with(func() { heard, u.heard[method] = u.heard[method], false })
		if heard {
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	return errors.New("never heard " + method)
}

func newClient(u *user) *mcp.Client {
	c := mcp.NewClient(&mcp.Implementation{Name: "go-sdk", Version: "1"}, &mcp.ClientOptions{
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			u.Lock()
			defer u.Unlock()
			return &mcp.ElicitResult{Action: "accept", Content: u.step.Answers[r.Params.Message]}, nil
		},
		CreateMessageHandler: func(_ context.Context, r *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
			text := "You said: " + r.Params.Messages[0].Content.(*mcp.TextContent).Text
			return &mcp.CreateMessageResult{Role: "assistant", Model: "parrot", Content: &mcp.TextContent{Text: text}}, nil
		},
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			u.with(func() {
				u.outcome.Progress = append(u.outcome.Progress, r.Params.Progress)
				if u.step.Cancel {
					u.cancel()
				}
			})
		},
		LoggingMessageHandler: func(_ context.Context, r *mcp.LoggingMessageRequest) {
			u.with(func() { u.outcome.Logs = append(u.outcome.Logs, r.Params.Data) })
		},
		// With this, a 2026-07-28 session listens for changes.
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {},
	})
	c.AddRoots(&mcp.Root{URI: "file:///projects/tea", Name: "tea"})
	c.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, r mcp.Request) (mcp.Result, error) {
			u.with(func() { u.heard[method] = true })
			return next(ctx, method, r)
		}
	})
	return c
}

func perform(ctx context.Context, c *mcp.ClientSession, u *user, s step, index int) (any, error) {
	modern := c.InitializeResult().ProtocolVersion >= "2026"
	nothing := struct{}{}
	switch s.Method {
	case "tools/list":
		return c.ListTools(ctx, nil)
	case "tools/call":
		params := parse[*mcp.CallToolParams](s.Params)
		params.Meta = mcp.Meta{"progressToken": index}
		if modern {
			params.Meta[mcp.MetaKeyLogLevel] = "info"
		}
		return c.CallTool(ctx, params)
	case "resources/list":
		return c.ListResources(ctx, nil)
	case "resources/templates/list":
		return c.ListResourceTemplates(ctx, nil)
	case "resources/read":
		return c.ReadResource(ctx, parse[*mcp.ReadResourceParams](s.Params))
	case "prompts/list":
		return c.ListPrompts(ctx, nil)
	case "prompts/get":
		return c.GetPrompt(ctx, parse[*mcp.GetPromptParams](s.Params))
	case "completion/complete":
		return c.Complete(ctx, parse[*mcp.CompleteParams](s.Params))
	case "logging/setLevel":
		if modern {
			return nothing, nil
		}
		return nothing, c.SetLoggingLevel(ctx, &mcp.SetLoggingLevelParams{Level: "info"})
	case "resources/subscribe":
		u.with(func() { u.heard[acknowledged] = false })
		if err := c.Subscribe(ctx, parse[*mcp.SubscribeParams](s.Params)); err != nil || !modern {
			return nothing, err
		}
		return nothing, u.hear(acknowledged)
	case "listen":
		u.with(func() { u.heard[toolsChanged] = false })
		return nothing, nil
	case "hear":
		return nothing, u.hear(parse[struct{ Name string }](s.Params).Name)
	}
	panic("no way to send " + s.Method)
}

func main() {
	over, era, url := os.Args[1], os.Args[2], os.Args[3]
	var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: url}
	if over == "stdio" {
		words := parse[[]string]([]byte(url))
		transport = &mcp.CommandTransport{Command: exec.Command(words[0], words[1:]...)}
	}
	options := &mcp.ClientSessionOptions{}
	if era == "legacy" {
		options.ProtocolVersion = "2025-11-25"
	}
	u := &user{heard: map[string]bool{}}
	session, err := newClient(u).Connect(context.Background(), transport, options)
	check(err)

	outcomes := []outcome{}
	for index, s := range parse[[]step]([]byte(os.Args[4])) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		u.with(func() { u.step, u.cancel, u.outcome = s, cancel, outcome{Progress: []float64{}, Logs: []any{}} })
		result, err := perform(ctx, session, u, s, index)
		cancel()
		u.with(func() {
			if err != nil {
				u.outcome.Error = err.Error()
			} else {
				u.outcome.Result = result
			}
			outcomes = append(outcomes, u.outcome)
		})
	}
	// A child that has to be signalled is not the client's fault.
	if err := session.Close(); over != "stdio" {
		check(err)
	}
	check(json.NewEncoder(os.Stdout).Encode(outcomes))
}

func parse[T any](text []byte) (value T) {
	check(json.Unmarshal(text, &value))
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Makes MCP requests with mcp-go's client, and prints a report. See Driver in ../drivers.ts.
//
//	client sse|http legacy|auto URL STEPS
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"sync"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
)

type step struct {
	Method  string
	Params  json.RawMessage
	Answers map[string]map[string]any
}

type outcome struct {
	Result   any    `json:"result,omitempty"`
	Error    string `json:"error,omitempty"`
	Progress []any  `json:"progress"`
}

// user is what the client's callbacks share with the step that is running.
type user struct {
	sync.Mutex
	answers  map[string]map[string]any
	progress []any
}

func (u *user) Elicit(_ context.Context, request mcp.ElicitationRequest) (*mcp.ElicitationResult, error) {
	u.Lock()
	defer u.Unlock()
	response := mcp.ElicitationResponse{Action: "accept", Content: u.answers[request.Params.Message]}
	return &mcp.ElicitationResult{ElicitationResponse: response}, nil
}

func (u *user) notice(notification mcp.JSONRPCNotification) {
	u.Lock()
	defer u.Unlock()
	if notification.Method == "notifications/progress" {
		u.progress = append(u.progress, notification.Params.AdditionalFields["progress"])
	}
}

// next begins a step, and gives the progress of the one before.
func (u *user) next(answers map[string]map[string]any) []any {
	u.Lock()
	defer u.Unlock()
	progress := u.progress
	u.answers, u.progress = answers, []any{}
	return progress
}

// realErrors leaves out the requests that mcp-go cancels itself: its GET stream when it closes,
// and its POST of an answer when the call's result overtakes the 202.
type realErrors struct{ slog.Handler }

func (h realErrors) Handle(ctx context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		if err, ok := attr.Value.Any().(error); ok && errors.Is(err, context.Canceled) {
			return nil
		}
	}
	return h.Handler.Handle(ctx, record)
}

func connect(ctx context.Context, over, era, url string, u *user) *client.Client {
	complaints := slog.New(realErrors{slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})})
	options := []client.ClientOption{client.WithElicitationHandler(u)}
	httpOptions := []transport.StreamableHTTPCOption{transport.WithHTTPLogger(complaints)}
	if era == "legacy" {
		options = append(options, client.WithLegacyProtocolOnly())
		httpOptions = append(httpOptions, transport.WithContinuousListening())
	}
	var c *client.Client
	if over == "sse" {
		c = client.NewClient(must(transport.NewSSE(url, transport.WithSSELogger(complaints))), options...)
	} else {
		c = client.NewClient(must(transport.NewStreamableHTTP(url, httpOptions...)), options...)
	}
	c.OnNotification(u.notice)
	check(c.Start(ctx))
	info := mcp.Implementation{Name: "mcp-go", Version: "1"}
	must(c.Initialize(ctx, mcp.InitializeRequest{Params: mcp.InitializeParams{ClientInfo: info}}))
	return c
}

func perform(ctx context.Context, c *client.Client, s step) (any, error) {
	switch s.Method {
	case "tools/list":
		return c.ListTools(ctx, mcp.ListToolsRequest{})
	case "tools/call":
		params := parse[mcp.CallToolParams](s.Params)
		params.Meta = &mcp.Meta{ProgressToken: params.Name}
		return c.CallTool(ctx, mcp.CallToolRequest{Params: params})
	case "resources/list":
		return c.ListResources(ctx, mcp.ListResourcesRequest{})
	case "resources/templates/list":
		return c.ListResourceTemplates(ctx, mcp.ListResourceTemplatesRequest{})
	case "resources/read":
		return c.ReadResource(ctx, mcp.ReadResourceRequest{Params: parse[mcp.ReadResourceParams](s.Params)})
	case "prompts/list":
		return c.ListPrompts(ctx, mcp.ListPromptsRequest{})
	case "prompts/get":
		return c.GetPrompt(ctx, mcp.GetPromptRequest{Params: parse[mcp.GetPromptParams](s.Params)})
	}
	panic(fmt.Sprintf("no way to send %s", s.Method))
}

func main() {
	ctx, u := context.Background(), &user{}
	c := connect(ctx, os.Args[1], os.Args[2], os.Args[3], u)
	outcomes := []outcome{}
	for _, s := range parse[[]step]([]byte(os.Args[4])) {
		u.next(s.Answers)
		if result, err := perform(ctx, c, s); err != nil {
			outcomes = append(outcomes, outcome{Error: err.Error(), Progress: u.next(nil)})
		} else {
			outcomes = append(outcomes, outcome{Result: result, Progress: u.next(nil)})
		}
	}
	check(c.Close())
	check(json.NewEncoder(os.Stdout).Encode(outcomes))
}

func parse[T any](text []byte) (value T) {
	check(json.Unmarshal(text, &value))
	return value
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The same twenty tools on mcp-go.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
)

type input struct {
	A    float64 `json:"a"`
	B    float64 `json:"b"`
	Note string  `json:"note"`
}

type output struct {
	Sum  float64 `json:"sum"`
	Note string  `json:"note"`
}

func add(_ context.Context, _ mcp.CallToolRequest, in input) (output, error) {
	return output{Sum: in.A + in.B, Note: in.Note}, nil
}

func main() {
	s := server.NewMCPServer("bench", "0")
	for i := range 20 {
		tool := mcp.NewTool(fmt.Sprintf("add_%d", i), mcp.WithDescription("Adds"), mcp.WithInputSchema[input](), mcp.WithOutputSchema[output]())
		s.AddTool(tool, mcp.NewStructuredToolHandler(add))
	}
	log.Fatal(server.NewStreamableHTTPServer(s).Start("127.0.0.1:" + os.Getenv("PORT")))
}

package main

import (
	"context"

	"trpc.group/trpc-go/trpc-go/server"
)

// tRPC-Go reads a query into the tagged fields of a struct, which a dynamic message does not have.
type query struct {
	Text  string   `json:"text"`
	Flag  bool     `json:"flag"`
	Small int32    `json:"small"`
	Ratio float64  `json:"ratio"`
	Tags  []string `json:"tags"`
	Tree  *struct {
		Label string `json:"label"`
	} `json:"tree"`
}

// queryMethod returns what it was given. Its fields are some of those of Everything.
var queryMethod = server.Method{
	Name: "/berth.interop.Plain/Query",
	Func: func(_ any, _ context.Context, decode server.FilterFunc) (any, error) {
		in := &query{Tags: []string{}}
		_, err := decode(in)
		return in, err
	},
}

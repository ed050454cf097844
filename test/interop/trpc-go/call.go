package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"trpc.group/trpc-go/trpc-go/client"
	"trpc.group/trpc-go/trpc-go/codec"
	"trpc.group/trpc-go/trpc-go/errs"
	"trpc.group/trpc-go/trpc-go/filter"
	"trpc.group/trpc-go/trpc-go/stream"
)

// call and outcome are described in peer.ts.
type call struct {
	Protocol, Target, Method, Caller    string
	Body                                json.RawMessage
	Serialization, Compression, Timeout int
	Metadata                            map[string]string
	Attachment                          []byte
	OneWay, Stream                      bool
}

type outcome struct {
	Body       json.RawMessage   `json:"body,omitempty"`
	Error      *failure          `json:"error,omitempty"`
	Metadata   map[string]string `json:"metadata"`
	Attachment []byte            `json:"attachment,omitempty"`
}

type failure struct {
	Type    int    `json:"type"`
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func callEach(service protoreflect.ServiceDescriptor) {
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var c call
		must(input.Decode(&c))
		result := outcome{Metadata: map[string]string{}}
		if err := c.run(service, &result); err != nil {
			result.Error = &failure{Code: int(errs.Code(err)), Message: errs.Msg(err)}
			if known := (*errs.Error)(nil); errors.As(err, &known) {
				result.Error.Type = known.Type
			}
		}
		report(result)
	}
}

func (c call) run(service protoreflect.ServiceDescriptor, result *outcome) error {
	if !path.IsAbs(c.Method) {
		c.Method = "/" + string(service.FullName()) + "/" + c.Method
	}
	var in, out any = c.Body, &result.Body
	if desc := service.Methods().ByName(protoreflect.Name(path.Base(c.Method))); desc != nil {
		request := dynamicpb.NewMessage(desc.Input())
		must(protojson.Unmarshal(c.Body, request))
		in, out = request, dynamicpb.NewMessage(desc.Output())
	}

	ctx, msg := codec.WithNewMessage(context.Background())
	msg.WithClientRPCName(c.Method)
	msg.WithCalleeServiceName(path.Dir(c.Method)[1:])
	attachment := client.NewAttachment(bytes.NewReader(c.Attachment))
	options := append(c.options(), client.WithAttachment(attachment), client.WithFilter(keepMetadata(result)))
	if c.Stream {
		desc := &client.ClientStreamDesc{StreamName: c.Method, ServerStreams: true}
		_, err := stream.NewStreamClient().NewStream(ctx, desc, c.Method, c.options()...)
		return err
	}
	if err := client.New().Invoke(ctx, in, out, options...); err != nil || c.OneWay {
		return err
	}
	var err error
	if reply, ok := out.(*dynamicpb.Message); ok {
		result.Body, err = codec.Marshaler.Marshal(reply)
		must(err)
	}
	result.Attachment, err = io.ReadAll(attachment.Response())
	return err
}

func (c call) options() []client.Option {
	options := []client.Option{
		client.WithProtocol(c.Protocol),
		client.WithTarget(c.Target),
		client.WithCallerServiceName(c.Caller),
		client.WithSerializationType(c.Serialization),
		client.WithCompressType(c.Compression),
		client.WithTimeout(time.Duration(c.Timeout) * time.Millisecond),
	}
	for key, value := range c.Metadata {
		options = append(options, client.WithMetaData(key, []byte(value)))
	}
	if c.OneWay {
		options = append(options, client.WithSendOnly())
	}
	return options
}

func keepMetadata(result *outcome) filter.ClientFilter {
	return func(ctx context.Context, in, out any, next filter.ClientHandleFunc) error {
		err := next(ctx, in, out)
		for key, value := range codec.Message(ctx).ClientMetaData() {
			result.Metadata[key] = string(value)
		}
		return err
	}
}

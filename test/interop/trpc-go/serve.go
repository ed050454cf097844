package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	trpc "trpc.group/trpc-go/trpc-go"
	"trpc.group/trpc-go/trpc-go/errs"
	"trpc.group/trpc-go/trpc-go/server"
)

type handler func(ctx context.Context, in, out *dynamicpb.Message) (any, error)

var lastSeen atomic.Value

var handlers = map[protoreflect.Name]handler{
	"Echo": func(_ context.Context, in, _ *dynamicpb.Message) (any, error) { return in, nil },
	"Fail": func(_ context.Context, in, _ *dynamicpb.Message) (any, error) {
		code, message := int(field(in, "code").Int()), field(in, "message").String()
		if field(in, "framework").Bool() {
			return nil, errs.NewFrameError(code, message)
		}
		return nil, errs.New(code, message)
	},
	"Sleep": func(ctx context.Context, in, _ *dynamicpb.Message) (any, error) {
		select {
		case <-time.After(time.Duration(field(in, "ms").Uint()) * time.Millisecond):
			return in, nil
		case <-ctx.Done():
			return nil, errs.NewFrameError(errs.RetServerTimeout, "woken by the deadline")
		}
	},
	"Inspect": inspect,
	"Last": func(_ context.Context, _, out *dynamicpb.Message) (any, error) {
		if seen, ok := lastSeen.Load().(*dynamicpb.Message); ok {
			return seen, nil
		}
		return out, nil
	},
}

func inspect(ctx context.Context, in, out *dynamicpb.Message) (any, error) {
	msg := trpc.Message(ctx)
	attachment, err := io.ReadAll(server.GetAttachment(msg).Request())
	if err != nil {
		return nil, err
	}
	server.GetAttachment(msg).SetResponse(bytes.NewReader(attachment))
	seen, err := json.Marshal(map[string]any{
		"text":          field(in, "text").String(),
		"caller":        msg.CallerServiceName(),
		"callee":        msg.CalleeServiceName(),
		"timeout_ms":    msg.RequestTimeout().Milliseconds(),
		"metadata":      msg.ServerMetaData(),
		"attachment":    attachment,
		"serialization": msg.SerializationType(),
		"compression":   msg.CompressType(),
	})
	if err != nil {
		return nil, err
	}
	if err := protojson.Unmarshal(seen, out); err != nil {
		return nil, err
	}
	trpc.SetMetaData(ctx, "served-by", []byte("go"))
	lastSeen.Store(out)
	return out, nil
}

func field(message *dynamicpb.Message, name protoreflect.Name) protoreflect.Value {
	return message.Get(message.Descriptor().Fields().ByName(name))
}

// serve prints its ports, and runs until stdin closes, so that it cannot outlive a test.
func serve(service protoreflect.ServiceDescriptor, trpcPort, httpPort string) {
	desc := &server.ServiceDesc{ServiceName: string(service.FullName()), HandlerType: (*any)(nil)}
	for name, handle := range handlers {
		desc.Methods = append(desc.Methods, method(service.Methods().ByName(name), handle))
	}
	desc.Methods = append(desc.Methods, queryMethod)
	ports := map[string]int{}
	for protocol, port := range map[string]string{"trpc": trpcPort, "http": httpPort} {
		listener, err := net.Listen("tcp", "127.0.0.1:"+port)
		must(err)
		ports[protocol] = listener.Addr().(*net.TCPAddr).Port
		s := server.New(
			server.WithServiceName(desc.ServiceName),
			server.WithProtocol(protocol),
			server.WithNetwork("tcp"),
			server.WithAddress(listener.Addr().String()),
			server.WithListener(listener),
			server.WithServerAsync(true),
		)
		must(s.Register(desc, struct{}{}))
		go func() { must(s.Serve()) }()
	}
	report(ports)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func method(desc protoreflect.MethodDescriptor, handle handler) server.Method {
	return server.Method{
		Name: "/" + string(desc.Parent().FullName()) + "/" + string(desc.Name()),
		Func: func(_ any, ctx context.Context, decode server.FilterFunc) (any, error) {
			in := dynamicpb.NewMessage(desc.Input())
			filters, err := decode(in)
			if err != nil {
				return nil, err
			}
			return filters.Filter(ctx, in, func(ctx context.Context, _ any) (any, error) {
				return handle(ctx, in, dynamicpb.NewMessage(desc.Output()))
			})
		},
	}
}

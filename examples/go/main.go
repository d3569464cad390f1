// Captions one image: buf generate && go run . 127.0.0.1:50051 photo.jpg
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	ekphra "example/gen/ekphra/v1"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: go run . HOST:PORT IMAGE")
	}
	image, err := os.ReadFile(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	connection, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	request := &ekphra.CaptionRequest{Source: &ekphra.CaptionRequest_Image{Image: image}}
	response, err := ekphra.NewCaptionServiceClient(connection).Caption(ctx, request)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(response.Result.Caption)
}

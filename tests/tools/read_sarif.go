// Reads a SARIF log into types that were generated from its schema, and fails on any field that they lack.
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/haya14busa/go-sarif/sarif"
)

func main() {
	decoder := json.NewDecoder(os.Stdin)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&sarif.Sarif{}); err != nil {
		log.Fatal(err)
	}
}

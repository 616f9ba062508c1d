package limit

import "net/http"

const (
	// largeAnswer is above any piece of a blob, so a larger write is an answer that is whole in memory.
	largeAnswer = 256 << 10
	// maxAnswers is how much of those the node keeps for clients that lag.
	maxAnswers = 32 << 20
)

// An answerWriter counts a large answer until it has been sent. The answer exists
// already, so it is never refused, but clients that lag are dropped to make up for it.
type answerWriter struct {
	http.ResponseWriter
	client *Client
}

func (w answerWriter) Write(p []byte) (int, error) {
	if answers := w.client.limiter.answers; len(p) > largeAnswer {
		answers.force(w.client, int64(len(p)))
		defer answers.release(w.client)
	}
	return w.ResponseWriter.Write(p)
}

// Unwrap serves [http.ResponseController].
func (w answerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

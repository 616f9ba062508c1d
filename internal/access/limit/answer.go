package limit

import "net/http"

const (
	// largeAnswer is the largest write of a streamed blob. A larger write is an answer held whole in memory.
	largeAnswer = 256 << 10
	// maxAnswers is the memory for such answers, above which slow clients are dropped.
	maxAnswers = 32 << 20
)

// An answerWriter counts a large answer until it has been sent. The answer exists
// already, so it is never refused, but slow clients are dropped to free memory.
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
